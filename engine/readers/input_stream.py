"""Opens an input: in place, or block by block through the worker."""

import functools
import io
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from cartwheel.engine.compression import damage_in, decompressing
from cartwheel.engine.errors import InputError
from cartwheel.model.job.inputs import UPLOAD, Block, Compression, InputFile, is_url, version_of
from cartwheel.model.limits import LIMITS

Fetch = Callable[[Block], bytes]


class Opener:
    """`unseen` are the local paths that are not the client's files on this machine."""

    def __init__(self, fetch: Fetch, not_visible: Collection[str] = ()) -> None:
        self._unseen = frozenset(not_visible)
        # Two, since a search for a line's start may go back and forth over a border.
        self._block = functools.lru_cache(2)(fetch)

    def open(self, file: InputFile) -> BinaryIO:
        if is_url(file.path):
            return io.BufferedReader(_Fetched(self._block, file.path, 0, file.size))
        if file.path in self._unseen and file.upload_at is not None:
            return io.BufferedReader(_Fetched(self._block, UPLOAD, file.upload_at, file.size))
        try:
            return open(file.path, "rb")
        except FileNotFoundError:
            raise InputError(file.changed) from None
        except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
            raise InputError(f"cannot read {file.source} any more ({error.strerror})") from None

    def check(self, file: InputFile, raw: BinaryIO) -> None:
        """The worker checks what it fetches."""
        is_in_place = file.version and not is_url(file.path) and file.path not in self._unseen
        if is_in_place and version_of(os.fstat(raw.fileno())) != file.version:
            raise InputError(file.changed) from None


class _Fetched(io.RawIOBase):
    def __init__(self, fetch: Fetch, holder: str, start: int, size: int) -> None:
        self._fetch, self._holder, self._start, self._size = fetch, holder, start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (wanted := min(len(buffer), self._size - self._position)) <= 0:
            return 0
        number, inside = divmod(self._start + self._position, LIMITS.block_bytes)
        data = memoryview(self._fetch(Block(self._holder, number)))[inside : inside + wanted]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def content_of(file: InputFile, raw: BinaryIO) -> Iterator[BinaryIO]:
    """The file from its start, decompressed."""
    raw.seek(0)
    if file.compression is None or not file.size:
        yield raw
    else:
        with io.BufferedReader(_Unpacked(file.source, raw, file.compression)) as stream:
            yield stream


class _Unpacked(io.RawIOBase):
    """Tells a broken archive from whatever else its reader raises."""

    def __init__(self, source: str, raw: BinaryIO, compression: Compression) -> None:
        self._source, self._raw, self._compression = source, raw, compression
        self._stream = decompressing(raw, compression)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except damage_in(self._compression) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # the disk's fault
            raise InputError(
                f"{self._source} is damaged by byte {self._raw.tell():,}, or is not a "
                f".{self._compression} archive ({error}). "
                "Get a whole copy, or give it its true suffix"
            ) from None
        buffer[: len(data)] = data
        return len(data)
