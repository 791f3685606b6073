"""Makes a file of pieces of bytes, and pieces of a file that is being written."""

import io
from collections.abc import Iterable
from typing import IO, Any


def as_stream(chunks: Iterable[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Chunks(chunks))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._latest = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._latest.readinto(buffer):
            return size
        self._latest = io.BytesIO(next(self._chunks, b""))
        return self._latest.readinto(buffer)


class Pipe(io.RawIOBase):
    """Holds what is written to it, until that is taken."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        taken = b"".join(self._written)
        self._written.clear()
        return taken
