"""Records as bytes, and the blocks that hold them.

A block is a series of records. A record is the sort key, the key's spelling (empty if the sort key
decodes to the very key), how many values it stands for, and those values or an aggregator's states
for them. Records with the same sort key are one group.

The states of an `Aggregate` are parts. A part is a member's number, how many values it stands for,
and that member's states for them.

A tallied fold keeps no states there. Each of its different values has a record of its own, so that
the shuffle sorts and combines them within its memory. The sort key of such a tally is the group's,
then the member's number (0 outside an `Aggregate`) and the value, as keys. So it follows the
group's other records. Its spelling is the value if the fold needs that, its weight is 0, and its
one value is how many times the value came.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from zlib import crc32

from cartwheel.engine.kernel import keys
from cartwheel.engine.kernel.grouping import Fold, Ranked
from cartwheel.engine.kernel.values import (
    encode_value,
    read_sized,
    read_value,
    read_values,
    read_varint,
    sized,
    varint,
)

_RANKED = (Fold.MIN, Fold.MAX, Fold.TOP)


class Record(NamedTuple):
    key: bytes
    spelling: bytes
    weight: int
    values: bytes

    def encoded(self) -> bytes:
        return sized(self.key) + sized(self.spelling) + varint(self.weight) + sized(self.values)

    def decoded_key(self, routed: bool = False) -> Any:
        if self.spelling:
            return read_value(self.spelling)[0]
        return keys.decode_key(self.key, keys.key_end(self.key) if routed else 0)


def spelling_of(plain_key: Any) -> bytes:
    return encode_value(plain_key) if keys.needs_spelling(plain_key) else b""


def encode_states(fold: Fold, states: Iterable[Any]) -> bytes:
    """Encode states as values, but for the folds that C reads without decoding them."""
    if fold is Fold.COUNT:
        return b""  # the record's weight is the count
    if fold in _RANKED:
        return b"".join(sized(rank) + sized(encode_value(value)) for rank, value in states)
    return b"".join(map(encode_value, states))


def read_states(fold: Fold, data: bytes) -> Iterator[Any]:
    return _read_ranked(data) if fold in _RANKED else read_values(data)


def _read_ranked(data: bytes) -> Iterator[Ranked]:
    at = 0
    while at < len(data):
        rank, at = read_sized(data, at)
        value, at = read_sized(data, at)
        yield rank, read_value(value)[0]


def encode_part(number: int, weight: int, states: bytes) -> bytes:
    return varint(number) + varint(weight) + sized(states)


def read_parts(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    while at < len(data):
        number, at = read_varint(data, at)
        weight, at = read_varint(data, at)
        states, at = read_sized(data, at)
        yield number, weight, states


def read_records(block: bytes) -> Iterator[tuple[Record, int]]:
    """Yield each record, and the offset at which it ends."""
    at = 0
    while at < len(block):
        key, at = read_sized(block, at)
        spelling, at = read_sized(block, at)
        weight, at = read_varint(block, at)
        values, at = read_sized(block, at)
        yield Record(key, spelling, weight, values), at


def read_pairs(block: bytes) -> list[tuple[Any, Any]]:
    records = (record for record, _ in read_records(block))
    return [(record.decoded_key(), read_value(record.values)[0]) for record in records]


def routing_key_at(block: bytes, offset: int) -> bytes:
    """Return the encoded routing key of the record that covers `offset`."""
    key = next(record.key for record, end in read_records(block) if end > offset)
    return key[: keys.key_end(key)]


def joined_blocks(data: bytes) -> tuple[bytes, int]:
    """Return the records of the intact blocks that `data` begins with, and the bytes they took."""
    blocks = []
    at = 0
    while at + 8 <= len(data):
        size, checksum = struct.unpack_from("<II", data, at)
        block = data[at + 8 : at + 8 + size]
        if not 0 < size == len(block) or crc32(block) != checksum:
            break
        blocks.append(block)
        at += 8 + size
    return b"".join(blocks), at
