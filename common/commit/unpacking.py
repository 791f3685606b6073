"""Finds and reads the files of an output folder in what its tasks have left.

A task's file is one part as it is, unless it has packed several parts or the format `files`.
"""

import itertools
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import crc32

from cartwheel.common.commit.manifest import by_path, manifests_for
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import TOO_MANY_PARTS, CommitRequest, OutputParts, Part
from cartwheel.model.execution.failures import RunsLost, TaskFailureError
from cartwheel.model.execution.packed_files import FOOTER, entries_in
from cartwheel.model.job.file_names import TOO_MANY_FILES, FileNames, problem_with_name
from cartwheel.model.job.formats import FILES
from cartwheel.model.job.outputs import in_output
from cartwheel.model.limits import LIMITS

# Gives the bytes of a staged part, from a start to an end.
ReadRange = Callable[[Part, int, int], bytes]

STEP_BYTES = LIMITS.blocks_ahead * LIMITS.block_bytes
_LEAST_DIGITS = 5


def damaged(part: Part) -> TaskFailureError:
    message = f"the part of {part.name} cannot be read: it is missing or damaged"
    return TaskFailureError(RunsLost(message, (part.run,)))


class PackedFile(NamedTuple):
    part: Part
    start: int
    size: int
    checksum: int
    rows: int = 1

    @property
    def is_whole_part(self) -> bool:
        return (self.size, self.checksum) == (self.part.size, self.part.checksum)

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
    outputs = {output.name: _files_of(output, read) for output in request.outputs}
    return by_path(outputs), manifests_for(outputs, request, job, FILES.name)


def parts_of(output: OutputParts, ending: str) -> dict[str, PackedFile]:
    """Return an output's parts by their paths in it. Those in each folder are numbered in order."""
    found = [one for part in output.parts for one in _parts_in(part)]
    if any(part.packed for part in output.parts):  # An empty one is of use only if it is alone.
        found = [(folder, file) for folder, file in found if file.rows] or found[:1]
    if len(found) > LIMITS.output_parts:
        raise InvalidRequest(TOO_MANY_PARTS)
    counts = Counter(folder for folder, _ in found)
    numbers: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)
    parts = {}
    for folder, file in found:
        digits = max(len(str(counts[folder] - 1)), _LEAST_DIGITS)  # so that the names sort
        name = posixpath.join(folder, f"part-{next(numbers[folder]):0{digits}}{ending}")
        # A task has named the folder, but in a process that also ran the plugin.
        if problem := folder and problem_with_name(name):
            raise InvalidRequest(f"{folder!r} cannot name a partition, since {problem}")
        parts[name] = file
    return parts


def _parts_in(part: Part) -> Iterator[tuple[str, PackedFile]]:
    whole = [("", part.rows, part.size, part.checksum)]
    start = 0
    for folder, rows, size, checksum in whole if part.packed is None else part.packed:
        yield folder, PackedFile(part, start, size, checksum, rows)
        start += size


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
                remedy = "A resume would keep these keys, so submit the mended job anew"
                raise InvalidRequest(in_output(output.name, f"{clash}. {remedy}"))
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
