"""Finds and reads the files that the parts of an output in the format `files` hold."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from zlib import crc32

from cartwheel.common.commit.committer import damaged
from cartwheel.common.commit.manifest import lay_out
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, OutputParts, Part
from cartwheel.model.execution.packed_files import FOOTER, entries_in
from cartwheel.model.job.file_names import TOO_MANY_FILES, FileNames, problem_with_name
from cartwheel.model.job.formats import FILES
from cartwheel.model.limits import LIMITS

# Gives the bytes of a staged part, from a start to an end.
ReadRange = Callable[[Part, int, int], bytes]

STEP_BYTES = LIMITS.blocks_ahead * LIMITS.block_bytes


class PackedFile(NamedTuple):
    part: Part
    start: int
    size: int
    checksum: int

    @property
    def rows(self) -> int:
        return 1

    @property
    def end(self) -> int:
        return self.start + self.size

    def chunks(self, read: ReadRange) -> Iterator[bytes]:
        """Yield its content. If that is damaged, this ends in a TaskFailureError."""
        checksum = 0
        for start in range(self.start, self.end, STEP_BYTES):
            data = read(self.part, start, min(start + STEP_BYTES, self.end))
            checksum = crc32(data, checksum)
            yield data
        if checksum != self.checksum:
            raise damaged(self.part)


def lay_out_files(
    request: CommitRequest, job: str, read: ReadRange
) -> tuple[dict[str, PackedFile], dict[str, bytes]]:
    """Return the files and the manifests, by their paths. Raises InvalidRequest if names clash."""
    if sum(part.rows for part in request.parts()) > LIMITS.output_files:
        raise InvalidRequest(TOO_MANY_FILES)
    return lay_out(request, job, FILES.name, partial(_files_of, read=read))


def _files_of(output: OutputParts, read: ReadRange) -> dict[str, PackedFile]:
    names = FileNames()
    files = {}
    for part in output.parts:
        start = 0
        for name, size, checksum in entries_in(_index_of(part, read)):
            # A task has checked it, but in a process that also ran the plugin.
            if problem := problem_with_name(name):
                raise InvalidRequest(f"the key {name!r} cannot name a file, since {problem}")
            if clash := names.add(name):
                where = f"in {output.name}, " if output.name else ""
                raise InvalidRequest(
                    f"{where}{clash}. A resume would keep these keys, so submit the mended job anew"
                )
            files[name] = PackedFile(part, start, size, checksum)
            start += size
    return files


def _index_of(part: Part, read: ReadRange) -> bytes:
    end = part.size - FOOTER.size
    size, checksum = FOOTER.unpack(read(part, end, part.size))
    index = read(part, end - size, end) if 0 < size <= end else b""
    if (len(index), crc32(index)) != (size, checksum) or (part.rows and not size):
        raise damaged(part)
    return index
