"""Opens an input: in place, or block by block through the worker."""

import functools
import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from cartwheel.engine.compression import SeekableStream, damage_in, decompressing, window_problem
from cartwheel.engine.errors import InputError
from cartwheel.model.job.inputs import (
    Block,
    Compression,
    InBlocks,
    InputFile,
    OnDisk,
    locate,
    version_of,
)

Fetch = Callable[[Block], bytes]


@dataclass(unsafe_hash=True, kw_only=True)
class Member(InputFile):  # type: ignore[misc]  # A message is frozen only to mypy.
    """The file `name` of an archive. It is unpacked at `offset` in the open file `holder`.

    One that is unpacked only as it is read has instead a function that opens it.
    """

    archive: InputFile
    name: str
    holder: int = -1
    offset: int = 0
    open: Callable[[], io.RawIOBase] | None = None


class Opener:
    """Opens a task's inputs. `not_visible` are the client's paths that this machine lacks.

    A flow's own `items` come with the task's program, and are then its only input.
    """

    def __init__(
        self,
        fetch: Fetch,
        not_visible: Collection[str] = (),
        scratch: str | None = None,
        items: bytes | None = None,
    ) -> None:
        self.scratch = scratch
        self._items = items
        self._not_visible = frozenset(not_visible)
        # Two are kept, since a search for a line's start may go back and forth between blocks.
        self._fetch = functools.lru_cache(2)(fetch)

    def open(self, file: InputFile) -> BinaryIO:
        if isinstance(file, Member):
            return io.BufferedReader(file.open() if file.open else _Unpacked(file))
        if self._items is not None:
            return io.BytesIO(self._items)
        location = locate(file, self._not_visible)
        if isinstance(location, InBlocks):
            return io.BufferedReader(_Fetched(self._fetch, location, file.size))
        try:
            return open(file.path, "rb", io.DEFAULT_BUFFER_SIZE)  # or it asks if that is a terminal
        except FileNotFoundError:
            raise InputError(file.changed) from None
        except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError(f"cannot read {file.source} any more ({error.strerror})") from None

    def is_on_disk(self, file: InputFile) -> bool:
        return isinstance(locate(file, self._not_visible), OnDisk)

    def check(self, file: InputFile, raw: BinaryIO) -> None:
        """Fail if a file on the disk has changed. The task's host checks those that it fetches."""
        is_in_place = file.version and self.is_on_disk(file)
        if is_in_place and version_of(os.fstat(raw.fileno())) != file.version:
            raise InputError(file.changed) from None


class RandomAccess(SeekableStream):
    def __init__(self, size: int) -> None:
        self._size = size
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self._size - self._position)
        if wanted <= 0:
            return 0
        data = self._read_at(self._position, wanted)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read_at(self, position: int, most: int) -> bytes | memoryview:
        raise NotImplementedError


class _Fetched(RandomAccess):
    def __init__(self, fetch: Fetch, location: InBlocks, size: int) -> None:
        super().__init__(size)
        self._fetch = fetch
        self._location = location

    def _read_at(self, position: int, most: int) -> memoryview:
        block, index = self._location.block_at(position)
        return memoryview(self._fetch(block))[index : index + most]


class _Unpacked(RandomAccess):
    def __init__(self, member: Member) -> None:
        super().__init__(member.size)
        self._member = member

    def _read_at(self, position: int, most: int) -> bytes:
        return os.pread(self._member.holder, most, self._member.offset + position)


@contextmanager
def content_of(file: InputFile, raw: BinaryIO) -> Iterator[BinaryIO]:
    """Yield the file from its start, decompressed."""
    raw.seek(0)
    if file.compression is None or not file.size:
        yield raw
    else:
        with io.BufferedReader(_Decompressed(file.source, raw, file.compression)) as stream:
            yield stream


class _Decompressed(SeekableStream):
    """Decompresses a file, and raises InputError if it is a broken archive."""

    def __init__(self, source: str, raw: BinaryIO, compression: Compression) -> None:
        self._source = source
        self._raw = raw
        self._compression = compression
        self._stream = decompressing(raw, compression)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except damage_in(self._compression) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # the disk's fault
            if problem := window_problem(error):
                raise InputError(f"{self._source} {problem}") from None
            raise InputError(
                f"{self._source} is damaged by byte {self._raw.tell():,}, or is not a "
                f".{self._compression} archive ({error}). "
                "Get a whole copy, or give it its true suffix"
            ) from None
        buffer[: len(data)] = data
        return len(data)
