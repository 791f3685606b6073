"""Run files: what a task leaves for the next stage.

    block ...    size (u32), CRC-32 (u32), then that many bytes of records
    index        the offset of each block, and of the index itself (u64 each)
    footer       the number of blocks (u64), then MAGIC

All is little-endian. A slice of a run is a series of whole blocks, so it carries its own
checksums from the disk that wrote it to the process that reads it.
"""

import functools
import os
import random
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import IO, Any

from cartwheel.engine.kernel import crc32, joined_blocks, read_pairs, routing_key_at
from cartwheel.engine.kernel.grouping import BLOCK_BYTES
from cartwheel.engine.progress import Meter
from cartwheel.model.execution.tasks import KeyRange
from cartwheel.model.limits import LIMITS, KiB

MAGIC = b"CWRUN001"
BUFFER_BYTES = 256 * KiB

# What has been read is how a task tells its progress, so a short slice is read in short strides.
_STRIDES = 16
_LEAST_STRIDE_BYTES = BLOCK_BYTES * 3 // 2
_MOST_STRIDE_BYTES = 64 * KiB
_LARGE_BLOCK_BYTES = 256 * KiB

_BLOCK_HEADER = struct.Struct("<II")
_OFFSET = struct.Struct("<Q")
_BOUNDS = struct.Struct("<QQ")
_FOOTER = struct.Struct("<Q8s")


class DamagedRun(Exception):
    pass


def framed(block: bytes) -> bytes:
    return _BLOCK_HEADER.pack(len(block), crc32(block)) + block


def read_blocks(file: IO[bytes], start: int, end: int) -> Generator[bytes]:
    """Yield the verified blocks in [start, end), with neighbours joined where there are many."""
    stride = min(max((end - start) // _STRIDES, _LEAST_STRIDE_BYTES), _MOST_STRIDE_BYTES)
    while start < end:
        file.seek(start)
        records, size = joined_blocks(file.read(min(stride, end - start)))
        if not size:  # the next one is longer than that, or damaged
            records = _read_block(file, start, end)
            size = _BLOCK_HEADER.size + len(records)
        start += size
        yield records


def _read_block(file: IO[bytes], start: int, end: int) -> bytes:
    file.seek(start)
    try:
        size, checksum = _BLOCK_HEADER.unpack(file.read(_BLOCK_HEADER.size))
    except struct.error:
        raise DamagedRun("it is cut short") from None
    fits = 0 < size <= end - start - _BLOCK_HEADER.size
    block = file.read(size) if fits else b""
    if not fits or crc32(block) != checksum:
        raise DamagedRun("a block does not match its checksum")
    return block


def read_pair_blocks(file: IO[bytes], start: int, end: int) -> Iterator[list[tuple[Any, Any]]]:
    """Read the output of a job whose format is "pairs": blocks alone, with no index."""
    return map(read_pairs, read_blocks(file, start, end))


def blocks_beginning_in(file: IO[bytes], size: int, start: int, end: int) -> tuple[int, int]:
    """Return the start and end of the blocks that begin in [start, end) of a run of that size."""
    file.seek(size - _FOOTER.size)
    blocks, magic = _FOOTER.unpack(file.read(_FOOTER.size))
    index_at = size - _FOOTER.size - _OFFSET.size * (blocks + 1)
    if magic != MAGIC or index_at < 0:
        raise DamagedRun("its footer is not valid")
    file.seek(index_at)
    offsets = struct.unpack(f"<{blocks + 1}Q", file.read(_OFFSET.size * (blocks + 1)))
    first, last = (bisect_left(offsets, place, hi=blocks) for place in (start, end))
    return offsets[first], offsets[last]


def sample_points(count: int, seed: int) -> list[float]:
    """Return evenly spaced fractions, from a seeded offset.

    Otherwise similar runs would all report the same few keys, and many small samples would tell no
    more than one.
    """
    start = random.Random(seed).random()
    return [(start + step) / count for step in range(count)]


class RunWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._write = file.write
        self._offsets = array("Q")
        self.size = 0
        self.checksum = 0
        self.largest_block = 0

    def write_block(self, block: bytes) -> None:
        header = _BLOCK_HEADER.pack(len(block), crc32(block))
        self._offsets.append(self.size)
        self.size += self._write(header) + self._write(block)
        self.checksum = crc32(header, self.checksum)
        Meter.blocks_written += 1
        if len(block) > self.largest_block:
            self.largest_block = len(block)

    def finish(self) -> None:
        blocks = len(self._offsets)
        self._write(struct.pack(f"<{blocks + 1}Q", *self._offsets, self.size))
        self._write(_FOOTER.pack(blocks, MAGIC))


class Run:
    """Searches a sorted run by reading a few of its blocks."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        footer_at = os.fstat(self._descriptor).st_size - _FOOTER.size
        self._blocks, magic = _FOOTER.unpack(self._read(footer_at, _FOOTER.size))
        self._index_at = footer_at - _OFFSET.size * (self._blocks + 1)
        if magic != MAGIC or self._offset(self._blocks) != self._index_at:
            raise DamagedRun("its footer is not valid")

    def span(self, keys: KeyRange) -> tuple[int, int]:
        """Return the start and end of the blocks that may hold these keys."""
        first = max(self._blocks_before(keys.low, 0) - 1, 0)
        return self._offset(first), self._offset(self._blocks_before(keys.high, first))

    def sample(self, count: int, seed: int) -> tuple[bytes, ...]:
        """Return the routing keys found at `count` evenly spaced bytes."""
        # One large record may cover most of them, and is read only once.
        block = functools.lru_cache(1)(self._block)
        offset = functools.cache(self._offset)

        @functools.lru_cache(1)
        def key_at(number: int, inside: int) -> bytes:
            return routing_key_at(block(number), inside)[: LIMITS.sample_key_bytes]

        samples = []
        for fraction in sample_points(count, seed) if self._blocks else ():
            at = min(int(fraction * self._index_at), self._index_at - 1)
            number = bisect_right(range(self._blocks), at, key=offset) - 1
            inside = max(at - offset(number) - _BLOCK_HEADER.size, 0)
            samples.append(key_at(number, min(inside, BLOCK_BYTES)))
        return tuple(samples)

    def _blocks_before(self, key: bytes, low: int) -> int:
        """Count the blocks that begin with a lesser key, without reading large ones if possible."""
        high = self._blocks
        while low < high:
            probe = (low + high) // 2
            if self._size(probe) > _LARGE_BLOCK_BYTES:
                probe = min(range(max(probe - 2, low), min(probe + 3, high)), key=self._size)
            if routing_key_at(self._block(probe), 0) < key:
                low = probe + 1
            else:
                high = probe
        return low

    def _size(self, number: int) -> int:
        start, end = self._bounds(number)
        return end - start

    def _bounds(self, number: int) -> tuple[int, int]:
        start, end = _BOUNDS.unpack(self._read(self._index_at + _OFFSET.size * number, 16))
        if not start < end <= self._index_at:
            raise DamagedRun("its index is not valid")
        return start, end

    def _block(self, number: int) -> bytes:
        start, end = self._bounds(number)
        records, size = joined_blocks(self._read(start, end - start))
        if size != end - start:
            raise DamagedRun("a block does not match its checksum")
        return records

    def _offset(self, number: int) -> int:
        offset: int = _OFFSET.unpack(self._read(self._index_at + _OFFSET.size * number, 8))[0]
        if offset > self._index_at:
            raise DamagedRun("its index is not valid")
        return offset

    def _read(self, start: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, start) if start >= 0 else b""
        if len(data) < size:
            raise DamagedRun("it is cut short")
        return data


def span_of(path: os.PathLike[str] | str, keys: KeyRange | None) -> range | None:
    """Return the bytes of a run that cover `keys`, or of a whole file. None if it is unreadable."""
    with suppress(OSError, DamagedRun), open(path, "rb", buffering=0) as file:
        return range(os.path.getsize(path)) if keys is None else range(*Run(file).span(keys))
    return None
