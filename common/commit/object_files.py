"""Puts an output in the format `files` on an object store.

Its files have no job's id in their names, so the new cannot lie beside the old. They wait in the
draft until all are there. A mark in the destination then decides the commit, and whoever closes
the draft copies them into place, and the manifest last. No job reads a folder that has the mark.
"""

import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from cartwheel.common.commit.manifest import UNFINISHED, unfinished_manifest
from cartwheel.common.commit.unpacking import STEP_BYTES, PackedFile, ReadRange, lay_out_files
from cartwheel.common.storage import object_store
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, Part
from cartwheel.model.job.file_names import PATH_BYTES

T = TypeVar("T")
NamedFile = tuple[str, PackedFile]

_BATCH_FILES = 1000
# The source of the marks in named outputs, and of what stands in for the old manifests
_NOTICE = "notice"


def in_batches(function: Callable[[T], object], items: Iterable[T]) -> None:
    """Call it in threads, without the memory for a million waiting calls."""
    rest = iter(items)
    while batch := list(itertools.islice(rest, _BATCH_FILES)):
        object_store.each(function, batch)


class DraftFiles:
    """A draft's files and manifests. Each waits under a number, so a long name is no obstacle."""

    def __init__(self, staging: str, draft: str, place: str) -> None:
        self._staging = staging
        self._sources = f"{staging}/files-of-{draft}"
        self._place = place

    def unpack(
        self, request: CommitRequest, job: str, is_wanted: Callable[[], bool]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Write the sources, and return the paths of the files and of the manifests."""
        files, manifests = lay_out_files(request, job, partial(_read, self._staging))
        for name in files:  # since a failure after the mark could not be undone
            self._check_fits(name)
        object_store.write(f"{self._sources}/{_NOTICE}", unfinished_manifest(job))
        for number, data in enumerate(manifests.values(), len(files)):
            object_store.write(f"{self._sources}/{number}", data)
        numbered = zip(map(str, itertools.count()), files.values(), strict=False)
        for _ in unpack_to(self._staging, self._sources, numbered):
            if not is_wanted():
                self.remove()
                raise InvalidRequest("the job has ended")
        return tuple(files), tuple(manifests)

    def mark(self, ticket: str, manifests: Sequence[str]) -> None:
        """Mark the named outputs too, and leave no manifest that vouches for the old files."""
        old = [name for name in manifests if object_store.stat(f"{self._place}/{name}")]
        with suppress(FileNotFoundError):  # this has been done
            in_batches(partial(self._copy, _NOTICE), [*_marks(ticket, manifests)[1:], *old])
        object_store.remove(f"{self._sources}/{_NOTICE}")

    def copy_into_place(self, files: Sequence[str], manifests: Sequence[str]) -> None:
        """Raises FileNotFoundError if another has finished this, and removed the sources."""
        top, *inner = enumerate(manifests, len(files))
        for step in (enumerate(files), inner, [top]):
            in_batches(lambda numbered: self._copy(*numbered), step)

    def unmark(self, ticket: str, manifests: Sequence[str]) -> None:
        for name in reversed(_marks(ticket, manifests)):
            object_store.remove(f"{self._place}/{name}")

    def remove(self) -> None:
        names = object_store.files_under(self._sources)
        in_batches(object_store.remove, (f"{self._sources}/{name}" for name in names))

    def _check_fits(self, name: str) -> None:
        inside_bucket = f"{self._place}/{name}".partition("://")[2].partition("/")[2]
        if len(inside_bucket.encode()) > PATH_BYTES:
            raise InvalidRequest(
                f"the key {name!r} cannot name a file, since with the output's own path it has "
                f"over {PATH_BYTES:,} bytes"
            )
        if "?versionId=" in name:
            raise InvalidRequest(
                f"the key {name!r} cannot name a file, since ?versionId= has a meaning in a URL"
            )

    def _copy(self, source: int | str, name: str) -> None:
        object_store.copy(f"{self._sources}/{source}", f"{self._place}/{name}")


def _marks(ticket: str, manifests: Sequence[str]) -> list[str]:
    return [posixpath.join(posixpath.dirname(name), UNFINISHED, ticket) for name in manifests]


def unpack_to(staging: str, folder: str, files: Iterable[NamedFile]) -> Iterator[None]:
    """Write each file in the folder. It pauses after each batch, so that it can be given up."""
    for batch in _neighbours(files):
        object_store.each(partial(_write, folder, _reader_of(staging, batch)), batch)
        yield


def _read(staging: str, part: Part, start: int, end: int) -> bytes:
    return object_store.read(f"{staging}/{part.name}", start, end)


def _reader_of(staging: str, batch: Sequence[NamedFile]) -> ReadRange:
    """Get all its files by one request, unless it is one large file."""
    first, last = batch[0][1], batch[-1][1]
    if not 0 < last.end - first.start <= STEP_BYTES:
        return partial(_read, staging)
    data = _read(staging, first.part, first.start, last.end)
    return lambda _, start, end: data[start - first.start : end - first.start]


def _write(folder: str, read: ReadRange, named: NamedFile) -> None:
    name, file = named
    if file.size <= STEP_BYTES:
        object_store.write(f"{folder}/{name}", b"".join(file.chunks(read)))
        return
    with object_store.writing(f"{folder}/{name}") as stream:
        stream.writelines(file.chunks(read))


def _neighbours(files: Iterable[NamedFile]) -> Iterator[list[NamedFile]]:
    """Group files that lie side by side in a part."""
    batch: list[NamedFile] = []
    for name, file in files:
        if batch and (
            file.part is not batch[0][1].part
            or file.end - batch[0][1].start > STEP_BYTES
            or len(batch) == _BATCH_FILES
        ):
            yield batch
            batch = []
        batch.append((name, file))
    if batch:
        yield batch
