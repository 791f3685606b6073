"""What every format is given: a range of a file to read, and somewhere to put its records."""

import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any, BinaryIO, ClassVar

from cartwheel.engine.crash_marker import CrashMarker
from cartwheel.engine.errors import InputError, brief, note_record
from cartwheel.engine.kernel import Sink, crc32
from cartwheel.engine.origins import Origin, Trail
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.bad_records import Skipper, objection_to_skipping
from cartwheel.engine.readers.feed import Enough, Feed
from cartwheel.engine.readers.file_kinds import blaming
from cartwheel.engine.readers.input_stream import Opener
from cartwheel.engine.readers.sample import SampleFeed
from cartwheel.model.execution.faults import FaultKind
from cartwheel.model.execution.plan import FileRange
from cartwheel.model.execution.portions import WHOLE, Portion, Sample
from cartwheel.model.execution.results import Reject
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS, MiB

# Takes the place of invalid bytes, so that only the record that holds them is lost.
UNDECODED = "\udcff"
TOO_LONG = f"is longer than {LIMITS.record_bytes // MiB} MiB, the limit for a record"
_QUICKLY_RECOUNTED_BYTES = 8 * MiB


class InputFormat:
    """How files are cut into records. `unit` is what a place in such a file is counted in."""

    unit: ClassVar[str] = "line"
    has_one_record_a_file: ClassVar[bool] = False

    def check(self, file: InputFile) -> None:
        """Raise InputError if the file's suffix or manifest says that it is not in this format."""

    def worth_reading(self, files: Sequence[InputFile]) -> Sequence[InputFile]:
        """Leave out the files whose paths show that they have no record for the job."""
        return files

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        return False

    def value_of(self, record: Any) -> Any:
        """Return what the user's map gets of a record, to show in a message."""
        return record

    def costly_records(self, files: Sequence[InputFile]) -> int:
        """Return how many records these files have, if their bytes say nothing of the work."""
        return 0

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
        self, file_range: FileRange, raw: BinaryIO, reader: "Reader", feed: Feed, scale: float = 1
    ) -> None:
        self.file_range = file_range
        self.file = file_range.file
        self.raw = raw
        self.encoding = reader.encoding
        self.opener = reader.opener
        self.origin = self.last_line = 0
        self.meter = reader.meter
        self.claim_rows = feed.claim_rows
        self._skipper = reader.skipper
        self._crash_marker = reader.crash_marker
        self._unit = reader.format.unit
        self._value_of = reader.format.value_of
        self._sink = reader.sink
        self._trail = reader.trail
        self._feed = feed
        self._scale = scale
        self._reached = file_range.start

    def emit(
        self,
        records: list[Any],
        number_of: Callable[[int], int],
        at: int | None = None,
        *,
        text_at: Callable[[int], str] | None = None,
        to_come: int | None = None,
        on_done: Callable[[], None] | None = None,
    ) -> None:
        """Pass records to the job's maps.

        `number_of` finds the place of the record at an index, and `text_at` the text that was
        parsed at a place. They are called only for an error or a crash marker. `at` is how far
        into the file the records reach, if that is not the position of `raw`, and `to_come` is
        how many more there are, if that says more. `on_done` is called after each record's maps.
        """
        reached = max(self._reached, min(at or self.raw.tell(), self.file_range.end))
        size = int(reached * self._scale) - int(self._reached * self._scale)
        self._reached = reached
        if to_come is None and self.file.compression and reached == self.file_range.end:
            to_come = 2  # A decompressor reads ahead, so there may still be enough to share.
        is_plain = not (self._skipper or self._crash_marker or self._trail.has_delays or on_done)

        def deliver(unread: Iterator[Any], first: int) -> None:
            end = first + length_hint(unread)
            try:
                if is_plain:
                    self._sink.add_records(self.file.source, unread)
                    return
                for index, record in enumerate(unread, first):
                    self._emit_one(record, number_of(index), text_at, on_done)
                    if self._sink.is_stopping:
                        break
            except BaseException as error:
                index = end - length_hint(unread) - 1
                note_record(error, self.place(number_of(index)), self._value_of(records[index]))
                raise

        self._feed.offer(records, size, deliver, to_come)

    def reject(self, number: int, problem: str, text: str) -> None:
        """Skip a record that cannot be read, or fail if the job may skip no more."""

        def deliver(unread: Iterator[str], first: int) -> None:
            next(unread)
            self._trail.catch_up()
            kind: FaultKind = "encoding" if UNDECODED in text else "unreadable"
            if self._skipper is None:
                raise self.error(number, f"{problem}\n  {brief(text)}", kind)
            reject = self._reject_of(number, lambda: text, f"It {problem}")
            if not self._skipper.room:
                self._skipper.report(reject)
                note = self._skipper.overflow_note
                raise self.error(number, f"{problem}\n  {brief(text)}\n{note}", kind)
            self._skipper.set_aside(reject)

        self._feed.offer([text], 0, deliver)

    def _emit_one(
        self,
        record: Any,
        number: int,
        text_at: Callable[[int], str] | None,
        on_done: Callable[[], None] | None,
    ) -> None:
        origin = Origin(functools.partial(self.place, number), on_done=on_done)
        if self._skipper is not None:
            origin.objection = objection_to_skipping(record)
            text = functools.partial(_text_of, self._value_of(record), number, text_at)
            if self._trail.has_delays:  # by the time that it fails, its format has moved on
                text = functools.partial(str, text())
            if not origin.objection:
                origin.reject = functools.partial(self._reject_of, number, text)
        if self._crash_marker is not None:
            self._crash_marker.mark(f"at {self.place(number)}")
        self._trail.run(origin, self._sink.add, self.file.source, record)
        if self._crash_marker is not None:
            self._crash_marker.mark(f"after {self.place(number)}")

    def _reject_of(self, number: int, text: Callable[[], str], error: str) -> Reject:
        # The master can number it only once all the tasks before this one have finished.
        origin = self.origin
        if 0 < origin <= _QUICKLY_RECOUNTED_BYTES:
            number, origin = self._lines_before_origin + number, 0
        return Reject(self.file.source, self._unit, number, origin, error, text())

    def error(self, number: int, problem: str, kind: FaultKind = "unreadable") -> InputError:
        return InputError(problem, self.place(number), kind)

    def place(self, number: int) -> str:
        source = self.file.source
        if not self._unit:
            return source
        if not self.origin:
            return f"{source}, {self._unit} {number}"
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


def _text_of(record: Any, number: int, text_at: Callable[[int], str] | None) -> str:
    text = text_at(number) if text_at else record
    return text if isinstance(text, str) else repr(text)


@dataclass(frozen=True)
class Reader:
    """Adds `(source, record)` to a sink for each record of a task's ranges."""

    format: InputFormat
    encoding: str
    opener: Opener
    sink: Sink
    meter: Meter
    trail: Trail = field(default_factory=Trail)
    skipper: Skipper | None = None
    crash_marker: CrashMarker | None = None
    # Whether it may well end long before its ranges do, and so should read nothing ahead
    is_lazy: bool = False

    def read(
        self,
        file_ranges: Sequence[FileRange],
        portion: Portion = WHOLE,
        sample: Sample | None = None,
    ) -> tuple[Feed, int, int]:
        """Return the feed, and the last range's `last_line` and `origin` if its end was ours."""
        sizes = [file_range.end - file_range.start for file_range in file_ranges]
        if sample is None:
            has_one_each = self.format.has_one_record_a_file
            feed = Feed(self.sink, self.meter, sizes, portion, has_one_each=has_one_each)
        else:
            feed = SampleFeed(self.sink, self.meter, sum(sizes), sample, portion)
        last = 0, 0

        def read_range(number: int) -> None:
            nonlocal last
            file_range = file_ranges[number]
            file = file_range.file
            self._begin(file)
            with self.opener.open(file) as raw:
                self.opener.check(file, raw)
                try:
                    is_first = file_range.start == 0 and feed.begins_section
                    if is_first and file.checksum is not None:
                        self._verify(file, raw)
                    context = ReadContext(file_range, raw, self, feed)
                    if self.format.reads_members_of(file):
                        self._read_members(file_range, raw, feed)
                    else:
                        self.format.read(context)
                except Exception as error:
                    if feed.has_stopped:  # The task that has that record will meet it, if any does.
                        raise Enough from None
                    self.trail.catch_up(error)
                    raise
                finally:
                    # A change explains whatever else went wrong, so it is reported first.
                    self.opener.check(file, raw)
            last = context.last_line, context.origin

        def read_all(section: int) -> None:
            for number in range(len(file_ranges)):
                read_range(number)

        has_end = feed.read(read_all if sample else read_range) and not sample
        return (feed, *last) if has_end else (feed, 0, 0)

    def _read_members(self, file_range: FileRange, raw: BinaryIO, feed: Feed) -> None:
        from cartwheel.engine.readers.archives import unpack  # tarfile is slow to import

        with tempfile.TemporaryFile() as copies:
            members = unpack(
                file_range, raw, copies, self.format.check, self.meter, is_lazy=self.is_lazy
            )
            size = file_range.end - file_range.start
            scale = size / max(sum(member.size for member in members), 1)
            for member in members:
                self._begin(member)
                with blaming(member), self.opener.open(member) as stream:
                    whole = FileRange(member, 0, member.size)
                    self.format.read(ReadContext(whole, stream, self, feed, scale))

    def _begin(self, file: InputFile) -> None:
        if self.skipper is not None:
            self.skipper.note_source(file.source)
        if self.crash_marker is not None:
            self.crash_marker.mark(f"while reading {file.source}")

    def _verify(self, file: InputFile, raw: BinaryIO) -> None:
        """Check a whole part. The task that has its first range does so for the others too."""
        checksum = 0
        while data := raw.read(LIMITS.chunk_bytes):
            checksum = crc32(data, checksum)
            self.meter.read_bytes += len(data)
        if checksum != file.checksum:
            raise InputError(file.damaged("does not have the checksum"))
        raw.seek(0)
