"""A finished job's output, for as long as it is still what the job wrote."""

import functools
import os
import posixpath
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, NamedTuple
from zlib import crc32

from cartwheel.common.commit.manifest import MANIFEST, UnusableManifest, parse_manifest
from cartwheel.common.storage import object_store
from cartwheel.engine.readers.partitions import Partition, partition_in
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.file_names import problem_with_name
from cartwheel.model.job.formats import FILES, output_format
from cartwheel.model.job.inputs import is_url
from cartwheel.model.limits import LIMITS, MiB
from cartwheel.model.reporting.queries import JobView
from cartwheel.web.results.streams import Pipe, as_stream

# Parts that begin this early are checked before any is shown. At later ones, a download breaks off.
_CHECKED_FIRST_BYTES = 32 * MiB
_CHECKED_FIRST_FILES = 32
LARGEST_CHECKED_PART = 512 * MiB


class _Changed(Exception):
    """A file is not as the job wrote it."""


class StoredFile(NamedTuple):
    place: str
    # Its path in the output's folder, if that is one
    name: str
    # The size and checksum of each part that lies in it
    parts: tuple[tuple[int, int], ...]

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.parts)


class Result:
    """One of a job's outputs. Raises InvalidRequest if it is not here, or has changed."""

    def __init__(self, view: JobView, output: str) -> None:
        self._request = view.history.request
        destination = self._request.destination
        named = {each.name: each for each in view.report.outputs}
        if destination is None or output not in named:
            raise InvalidRequest(
                "this job kept no such output. Rows that went to its client are not stored"
            )
        self.stats = named[output]
        self.format = output_format(self._request.format)
        self.compression = self._request.compression
        # The columns that a partitioned table has in its folders' names, and those in its files
        self.partition_by: tuple[str, ...] = ()
        self.columns_in_files: tuple[str, ...] = ()
        self._shown = view.report.output
        with self._reading():
            if destination.is_folder:
                self.files = self._listed(posixpath.join(destination.path, output).rstrip("/"))
            else:
                self.files = [StoredFile(destination.path, "", view.history.parts)]
            # The output's beginning, which is known to be the job's. A page cannot wait for more.
            first = list(islice((file for file in self.files if file.size), _CHECKED_FIRST_FILES))
            versions = object_store.each(_version_of, first)
            self.checked = list(_beginning_of(first))
            object_store.each(lambda both: _check(*both), zip(self.checked, versions, strict=False))
        self.size = sum(file.size for file in self.files)

    @property
    def suffix(self) -> str:
        return "zip" if self._needs_archive else self._request.suffix

    def partitions(self) -> Iterator[Partition]:
        folders = dict.fromkeys(file.name.rpartition("/")[0] for file in self.files)
        return (partition_in(folder.split("/")) for folder in folders)

    def check_whole(self) -> None:
        with self._reading():
            object_store.each(lambda file: _check(file, _version_of(file)), self.files)

    def as_written(self) -> IO[bytes]:
        """Return the output as one file."""
        if not self._has_own_names:  # of which there may be a million
            with self._reading():
                object_store.each(_version_of, self.files)
        return as_stream(self._archive() if self._needs_archive else self._joined())

    @contextmanager
    def opened(self, file: StoredFile) -> Iterator[IO[bytes]]:
        """Open one of its `files`, or a `checked` beginning. Text is checked as it is read."""
        with self._reading():
            if self.format.is_text:
                with as_stream(_chunks(file)) as stream:
                    yield stream
            else:
                _check(file, _version_of(file))
                with _opened(file.place) as seekable:
                    yield seekable

    @property
    def _has_own_names(self) -> bool:
        """Whether the paths of its files are part of the result."""
        return self.format is FILES or self.stats.partitions is not None

    @property
    def _needs_archive(self) -> bool:
        # A header cannot be cut off a compressed part.
        has_fixed_header = self.format.has_header and self.compression is not None
        is_joinable = self.format.parts_join and not has_fixed_header
        return self._has_own_names or (len(self.files) > 1 and not is_joinable)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (_Changed, UnusableManifest, FileNotFoundError, NotADirectoryError):
            raise InvalidRequest(
                f"the result at {self._shown} has been changed or removed, "
                "or cannot be seen from this machine"
            ) from None
        except OSError as error:
            raise InvalidRequest(
                f"the result at {self._shown} cannot be read ({object_store.reason(error)})"
            ) from None

    def _listed(self, folder: str) -> list[StoredFile]:
        with _opened(f"{folder}/{MANIFEST}") as file:
            manifest = parse_manifest(file.read(LIMITS.message_bytes))
        if not manifest or not manifest.has_all_of(self._request.id, self.stats.partitions):
            raise _Changed
        parts = manifest.parts_of(self._request.id)
        if any(map(problem_with_name, parts)):  # it might lead out of the folder
            raise _Changed
        if manifest.partition_by:
            self.partition_by, self.columns_in_files = manifest.partition_by, manifest.columns
        return [StoredFile(f"{folder}/{name}", name, (part,)) for name, part in parts.items()]

    def _joined(self) -> Iterator[bytes]:
        with self._reading():
            has_headers = self.format.has_header and len(self.files) > 1
            header = _header_size(self.files[0]) if has_headers else 0
            for number, file in enumerate(self.files):
                skip = header if number else 0
                for data in _chunks(file):
                    yield data[skip:]
                    skip = max(skip - len(data), 0)

    def _archive(self) -> Iterator[bytes]:
        pipe = Pipe()
        with self._reading(), zipfile.ZipFile(pipe, "w") as archive:
            for file in self.files:
                with archive.open(file.name, "w", force_zip64=True) as member:
                    for data in _chunks(file):
                        member.write(data)
                        yield pipe.take()
        yield pipe.take()


def _beginning_of(files: list[StoredFile]) -> Iterator[StoredFile]:
    """Yield the first files, each with only those of its parts that are soon read."""
    before = 0
    for file in files:
        for count, (size, _) in enumerate(file.parts):
            if before > _CHECKED_FIRST_BYTES or size > LARGEST_CHECKED_PART:
                if count:
                    yield file._replace(parts=file.parts[:count])
                return
            before += size
        yield file


def _version_of(file: StoredFile) -> object:
    """Return what changes whenever it does, or raise _Changed if its size is another."""
    if is_url(file.place):
        found = object_store.stat(file.place)
        if found is None or found.size != file.size:
            raise _Changed
        return found.version if found.has_validator else object()
    status = os.lstat(file.place)
    if status.st_size != file.size:
        raise _Changed
    return status.st_ino, status.st_ctime_ns


@functools.lru_cache(1024)
def _check(file: StoredFile, version: object) -> None:
    """Read it through, unless it has been at this version: a page is loaded again and again."""
    for _ in _chunks(file):
        pass


def _chunks(file: StoredFile) -> Iterator[bytes]:
    """Yield its bytes. A part that has changed raises _Changed in place of its last ones."""
    with _opened(file.place) as opened:
        for size, expected in file.parts:
            checksum = 0
            for at in range(0, size, MiB):
                data = opened.read(min(MiB, size - at))
                checksum = crc32(data, checksum)
                if at + MiB >= size and checksum != expected:
                    raise _Changed
                yield data


def _header_size(file: StoredFile) -> int:
    """Return the size of a CSV file's header, which is the same in every part."""
    header = b""
    with _opened(file.place) as opened:
        while not header or header.count(b'"') % 2:
            header += opened.readline() or b'"'
    return len(header)


def _opened(place: str) -> IO[bytes]:
    if is_url(place):
        return object_store.open_for_reading(place)
    if os.path.realpath(place) != place or not os.path.isfile(place):  # a job leaves no links
        raise FileNotFoundError(place)
    return open(place, "rb")
