"""Values as bytes: a tag and a body for shallow built-in data, and a pickle for the rest."""

import pickle
import struct
from collections.abc import Iterator
from typing import Any

from cartwheel.engine.serialization.pickler import pickled

NONE, FALSE, TRUE, INT, FLOAT, STR, BYTES, TUPLE, LIST, DICT, PICKLE = range(11)

# Deeper values are pickled whole, which also takes care of cycles.
MAX_DEPTH = 4

_CONSTANTS = (None, False, True)
_DOUBLE = struct.Struct("<d")


class _NotShallow(Exception):
    pass


def varint(number: int) -> bytes:
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while data[at] >= 0x80:
        number |= (data[at] & 0x7F) << shift
        at += 1
        shift += 7
    return number | data[at] << shift, at + 1


def sized(data: bytes) -> bytes:
    return varint(len(data)) + data


def read_sized(data: bytes, at: int) -> tuple[bytes, int]:
    size, at = read_varint(data, at)
    return data[at : at + size], at + size


def encode_value(value: object, is_row: bool = False) -> bytes:
    """Encode a value. `is_row` marks one that leaves the task in a pair, as results do."""
    try:
        return _encode_shallow(value, 0)
    except _NotShallow:
        return bytes([PICKLE]) + sized(pickled(value, is_row))


def _encode_shallow(value: Any, depth: int) -> bytes:
    kind = type(value)
    if value is None or kind is bool:
        return bytes([_CONSTANTS.index(value)])
    if kind is int and -(1 << 63) <= value < 1 << 63:
        return bytes([INT]) + varint(value << 1 ^ value >> 63)
    if kind is float:
        return bytes([FLOAT]) + _DOUBLE.pack(value)
    if kind is str:
        return bytes([STR]) + sized(value.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return bytes([BYTES]) + sized(value)
    if kind not in (tuple, list, dict) or depth == MAX_DEPTH:
        raise _NotShallow
    items = [part for pair in value.items() for part in pair] if kind is dict else value
    head = bytes([TUPLE if kind is tuple else LIST if kind is list else DICT]) + varint(len(items))
    return head + b"".join(_encode_shallow(item, depth + 1) for item in items)


def read_value(data: bytes, at: int = 0) -> tuple[Any, int]:
    """Return the value that begins at `at`, and where it ends."""
    tag = data[at]
    at += 1
    if tag <= TRUE:
        return _CONSTANTS[tag], at
    if tag == FLOAT:
        return _DOUBLE.unpack_from(data, at)[0], at + 8
    if tag in (STR, BYTES, PICKLE):
        body, at = read_sized(data, at)
        if tag == STR:
            return body.decode("utf-8", "surrogatepass"), at
        return (body if tag == BYTES else pickle.loads(body)), at
    number, at = read_varint(data, at)
    if tag == INT:
        return number >> 1 ^ -(number & 1), at
    items = []
    for _ in range(number):
        item, at = read_value(data, at)
        items.append(item)
    if tag == DICT:
        return dict(zip(items[::2], items[1::2], strict=True)), at
    return (tuple(items) if tag == TUPLE else items), at


def read_values(data: bytes) -> Iterator[Any]:
    at = 0
    while at < len(data):
        value, at = read_value(data, at)
        yield value
