"""What every format is given: a range of a file to read, and somewhere to put its records."""

import functools
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import length_hint
from typing import Any, BinaryIO, ClassVar

from cartwheel.engine.crash_marker import CrashMarker
from cartwheel.engine.errors import InputError, brief, note_place
from cartwheel.engine.kernel import Sink, crc32
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.bad_records import Skipper
from cartwheel.engine.readers.file_kinds import blaming
from cartwheel.engine.readers.input_stream import Opener
from cartwheel.model.execution.plan import FileRange
from cartwheel.model.execution.results import Reject, Rejects
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS, MiB

TOO_LONG = f"is longer than {LIMITS.record_bytes // MiB} MiB, the limit for a record"


class InputFormat:
    """How files are cut into records. `unit` is what a place in such a file is counted in."""

    unit: ClassVar[str] = "line"

    def check(self, file: InputFile) -> None:
        """Raise InputError if the file's suffix or manifest says that it is not in this format."""

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        return False

    def reads_members_of(self, file: InputFile) -> bool:
        """Whether the file is an archive whose members `check` and `read` are to be given."""
        return False

    def read(self, context: "ReadContext") -> None:
        """Emit each record that begins in the range."""
        raise NotImplementedError


class ReadContext:
    """What a format reads one range from, and emits its records to.

    Places are numbered from 1 at the byte `origin`, which a format sets if it begins later. A
    format of lines also sets `last_line`, from which later ranges learn their lines' numbers.
    `scale` is how many bytes of the task's input a byte of `raw` stands for.
    """

    def __init__(
        self, file_range: FileRange, raw: BinaryIO, reader: "Reader", scale: float = 1
    ) -> None:
        self.file_range = file_range
        self.file = file_range.file
        self.raw = raw
        self.encoding = reader.encoding
        self.opener = reader.opener
        self.origin = self.last_line = 0
        self.meter = reader.meter
        self._skipper = reader.skipper
        self._crash_marker = reader.crash_marker
        self._unit = reader.format.unit
        self._sink = reader.sink
        self._scale = scale
        self._reached = file_range.start

    def emit(
        self,
        records: list[Any],
        number_of: Callable[[int], int],
        at: int | None = None,
        *,
        text_at: Callable[[int], str] | None = None,
    ) -> None:
        """Pass records to the job's maps.

        `number_of` finds the place of the record at an index, and `text_at` the text that was
        parsed at a place. They are called only for an error or a crash marker. `at` is how far
        into the file the records reach, if that is not the position of `raw`.
        """
        reached = max(self._reached, min(at or self.raw.tell(), self.file_range.end))
        size = int(reached * self._scale) - int(self._reached * self._scale)
        self._reached = reached
        self.meter.read_bytes += size
        unread = self.meter.through(records, size)
        try:
            if self._skipper is None and self._crash_marker is None:
                self._sink.add_records(self.file.source, unread)
            else:
                for index, record in enumerate(unread):
                    self._emit_one(record, number_of(index), text_at)
        except BaseException as error:
            index = len(records) - length_hint(unread) - 1
            note_place(error, f"at {self.place(number_of(index))}: {brief(records[index])}")
            raise

    def reject(self, number: int, problem: str, text: str) -> None:
        """Skip a record that cannot be read, or fail if the job may skip no more."""
        if self._skipper is None or not self._skipper.has_room:
            note = f"\n{self._skipper.overflow_note}" if self._skipper else ""
            raise self.error(number, f"{problem}\n  {brief(text)}{note}")
        self._set_aside(self._skipper, number, f"It {problem}", text)

    def _emit_one(self, record: Any, number: int, text_at: Callable[[int], str] | None) -> None:
        if self._crash_marker is not None:
            self._crash_marker.mark(f"at {self.place(number)}")
        if self._skipper is None:
            self._sink.add(self.file.source, record)
        elif (error := self._skipper.attempt(self._sink, self.file.source, record)) is not None:
            text = text_at(number) if text_at else record
            self._set_aside(self._skipper, number, error, text)
        if self._crash_marker is not None:
            self._crash_marker.mark(f"after {self.place(number)}")

    def _set_aside(self, skipper: Skipper, number: int, error: str, text: object) -> None:
        text = text if isinstance(text, str) else repr(text)
        skipper.set_aside(Reject(self.file.source, self._unit, number, self.origin, error, text))

    def error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self.place(number)} {problem}")

    def place(self, number: int) -> str:
        source = self.file.source
        if not self._unit:
            return source
        if self.origin > LIMITS.recounted_bytes:
            return f"{source}, {self._unit} {number} from byte {self.origin:,}"
        return f"{source}, {self._unit} {self._lines_before_origin + number}"

    @functools.cached_property
    def _lines_before_origin(self) -> int:
        lines = 0
        previous = b""
        with self.opener.open(self.file) as raw:
            for at in range(0, self.origin, MiB):
                data = raw.read(min(MiB, self.origin - at))
                lines += data.count(b"\n") + data.count(b"\r") - (previous + data).count(b"\r\n")
                previous = data[-1:]
        return lines


@dataclass(frozen=True)
class Reader:
    """Adds `(source, record)` to a sink for each record of a task's ranges."""

    format: InputFormat
    encoding: str
    opener: Opener
    sink: Sink
    meter: Meter
    skipper: Skipper | None = None
    crash_marker: CrashMarker | None = None

    def read(self, file_ranges: Iterable[FileRange]) -> Rejects:
        last_line = last_origin = 0
        for file_range in file_ranges:
            self._mark(file_range.file)
            with self.opener.open(file_range.file) as raw:
                self.opener.check(file_range.file, raw)
                try:
                    if file_range.start == 0 and file_range.file.checksum is not None:
                        self._verify(file_range.file, raw)
                    context = ReadContext(file_range, raw, self)
                    if self.format.reads_members_of(file_range.file):
                        self._read_members(file_range, raw)
                    else:
                        self.format.read(context)
                finally:
                    # A change explains whatever else went wrong, so it is reported first.
                    self.opener.check(file_range.file, raw)
            last_line, last_origin = context.last_line, context.origin
        return Rejects(tuple(self.skipper.rejects if self.skipper else ()), last_line, last_origin)

    def _read_members(self, file_range: FileRange, raw: BinaryIO) -> None:
        from cartwheel.engine.readers.archives import unpack  # tarfile is slow to import

        size = file_range.end - file_range.start
        read_by_the_end = self.meter.read_bytes + size
        with tempfile.TemporaryFile() as copies:
            members = unpack(file_range, raw, copies, self.format.check, self.meter)
            scale = size / max(sum(member.size for member in members), 1)
            for member in members:
                self._mark(member)
                with blaming(member), self.opener.open(member) as stream:
                    whole = FileRange(member, 0, member.size)
                    self.format.read(ReadContext(whole, stream, self, scale))
        self.meter.read_bytes = read_by_the_end

    def _mark(self, file: InputFile) -> None:
        if self.crash_marker is not None:
            self.crash_marker.mark(f"while reading {file.source}")

    def _verify(self, file: InputFile, raw: BinaryIO) -> None:
        """Check a whole part. The task that has its first range does so for the others too."""
        checksum = 0
        while data := raw.read(LIMITS.chunk_bytes):
            checksum = crc32(data, checksum)
            self.meter.checked_bytes += len(data)
        if checksum != file.checksum:
            raise InputError(file.damaged("does not have the checksum"))
        raw.seek(0)
