"""Values as bytes: a tag and a body for the types known here, and a pickle for the rest.

Shallow built-in data is written as a tree. Any other value is written so only if it is one: if a
container appears in it twice, it is pickled whole, which keeps cycles and shared parts as they are.
"""

import importlib
import pickle
import struct
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from uuid import UUID, SafeUUID

from cartwheel.engine.kernel import classes
from cartwheel.engine.kernel.array_values import array_bytes, read_array
from cartwheel.engine.serialization.pickler import package_of, pickled

# Runs store these, so they never change.
NONE, FALSE, TRUE, INT, FLOAT, STR, BYTES, TUPLE, LIST, DICT, PICKLE = range(11)
SET, FROZENSET, BIG_INT, DECIMAL, ARRAY, DATE, DATETIME, TIME, TIMEDELTA, IDENTIFIER = range(11, 21)
INSTANCE = 21  # plus its classes.Form

SHALLOW_DEPTH = 4
MAX_DEPTH = 32

_CONSTANTS = (None, False, True)
_CONTAINERS: dict[type, int] = {
    tuple: TUPLE,
    list: LIST,
    dict: DICT,
    set: SET,
    frozenset: FROZENSET,
}
_DOUBLE = struct.Struct("<d")
_CLOCK = struct.Struct("<q")  # twice the microseconds that a clock shows, plus its fold
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
# Their tzinfos never change and hold nothing of the user's, so each can be pickled by itself.
_ZONE_PACKAGES = ("datetime", "dateutil", "pydantic_core", "pytz")

# For the tags whose body is a size and that many bytes
_READERS: dict[int, Callable[[bytes], Any]] = {
    STR: lambda body: body.decode("utf-8", "surrogatepass"),
    BYTES: bytes,
    PICKLE: pickle.loads,
    BIG_INT: lambda body: int.from_bytes(body, signed=True),
    DECIMAL: lambda body: Decimal(body.decode()),
    ARRAY: read_array,
}


class _Unsuitable(Exception):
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


def _signed(number: int) -> bytes:
    return varint(number << 1 ^ number >> 63)


def _read_signed(data: bytes, at: int) -> tuple[int, int]:
    number, at = read_varint(data, at)
    return number >> 1 ^ -(number & 1), at


def encode_value(value: object, is_row: bool = False) -> bytes:
    """Encode a value. `is_row` marks one that leaves the task in a pair, as results do."""
    for seen in (None, set[int]()):
        try:
            return _encode(value, 0, seen, is_row)
        except _Unsuitable:
            continue
    return bytes([PICKLE]) + sized(pickled(value, is_row))


def _encode(value: Any, depth: int, seen: set[int] | None, is_row: bool) -> bytes:
    """Encode shallow data or, given a set for the ids of its containers, any tree."""
    if scalar := _encode_scalar(value):
        return scalar
    kind = type(value)
    if seen is None:
        if kind not in (tuple, list, dict) or depth == SHALLOW_DEPTH:
            raise _Unsuitable
    elif depth == MAX_DEPTH:
        raise _Unsuitable

    parts: Any
    if kind in _CONTAINERS:
        head = bytes([_CONTAINERS[kind]])
        parts = [part for pair in value.items() for part in pair] if kind is dict else value
        may_repeat = kind is tuple and not value
    elif description := classes.describe(kind, is_row):
        head = bytes([INSTANCE + description.form]) + sized(description.label)
        parts = classes.parts_of(value, description)
        may_repeat = description.form is classes.Form.ENUM
    elif array := array_bytes(value):
        if kind is sys.modules["numpy"].ndarray:
            _meet(value, seen)
        return bytes([ARRAY]) + sized(array)
    else:
        raise _Unsuitable
    if parts is None:
        raise _Unsuitable
    if not may_repeat:
        _meet(value, seen)
    body = b"".join(_encode(part, depth + 1, seen, is_row) for part in parts)
    return head + varint(len(parts)) + body


def _meet(container: object, seen: set[int] | None) -> None:
    if seen is not None:
        if id(container) in seen:
            raise _Unsuitable
        seen.add(id(container))


def _encode_scalar(value: Any) -> bytes | None:
    kind = type(value)
    if value is None or kind is bool:
        return bytes([_CONSTANTS.index(value)])
    if kind is int:
        if -(1 << 63) <= value < 1 << 63:
            return bytes([INT]) + _signed(value)
        return bytes([BIG_INT]) + sized(value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    if kind is float:
        return bytes([FLOAT]) + _DOUBLE.pack(value)
    if kind is str:
        return bytes([STR]) + sized(value.encode("utf-8", "surrogatepass"))
    if kind is bytes:
        return bytes([BYTES]) + sized(value)
    if kind is Decimal:
        return bytes([DECIMAL]) + sized(str(value).encode())
    if kind is date:
        return bytes([DATE]) + _signed((value - _EPOCH.date()).days)
    if kind is datetime or kind is time:
        moment = value if kind is datetime else datetime.combine(_EPOCH, value)
        clock = _CLOCK.pack((moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND * 2 + value.fold)
        if (zone := zone_name(value.tzinfo)) is False:
            return None
        return bytes([TIME if kind is time else DATETIME]) + clock + encode_value(zone)
    if kind is timedelta:
        rest = value.seconds * 1_000_000 + value.microseconds
        return bytes([TIMEDELTA]) + _signed(value.days) + _signed(rest)
    if kind is UUID and value.is_safe is SafeUUID.unknown:
        return bytes([IDENTIFIER, *value.bytes])
    return None


def zone_name(zone: Any) -> bool | int | str | bytes | None:
    """Name a tzinfo: True for UTC, its microseconds, its IANA key, its pickle, or else False."""
    if zone is None or zone is UTC:
        return None if zone is None else True
    if type(zone) is timezone and len(zone.__reduce__()[1]) == 1:  # an offset with no name
        return zone.utcoffset(None) // _MICROSECOND
    zoneinfo = sys.modules.get("zoneinfo")
    if zoneinfo and type(zone) is zoneinfo.ZoneInfo and type(zone.key) is str:
        try:
            return zone.key if zoneinfo.ZoneInfo(zone.key) is zone else False
        except (KeyError, ValueError, OSError):  # it was read from a file, and given any key
            return False
    return package_of(type(zone)) in _ZONE_PACKAGES and pickled(zone)


def zone_named(name: bool | int | str | bytes | None) -> Any:
    if name is None or name is True:
        return UTC if name else None
    if isinstance(name, int):
        return timezone(name * _MICROSECOND)
    if isinstance(name, bytes):
        return pickle.loads(name)
    return importlib.import_module("zoneinfo").ZoneInfo(name)


def read_value(data: bytes, at: int = 0) -> tuple[Any, int]:
    """Return the value that begins at `at`, and where it ends."""
    tag = data[at]
    at += 1
    if tag <= TRUE:
        return _CONSTANTS[tag], at
    if tag == INT:
        return _read_signed(data, at)
    if tag == FLOAT:
        return _DOUBLE.unpack_from(data, at)[0], at + 8
    if tag in _READERS:
        body, at = read_sized(data, at)
        return _READERS[tag](body), at
    if tag == IDENTIFIER:
        return UUID(bytes=data[at : at + 16]), at + 16
    if DATE <= tag <= TIMEDELTA:
        return _read_temporal(tag, data, at)
    if tag >= INSTANCE:
        label, at = read_sized(data, at)
        parts, at = _read_parts(data, at)
        return classes.rebuilt(tag - INSTANCE, classes.load(label), parts), at
    parts, at = _read_parts(data, at)
    if tag == DICT:
        return dict(zip(parts[::2], parts[1::2], strict=True)), at
    return {TUPLE: tuple, LIST: list, SET: set, FROZENSET: frozenset}[tag](parts), at


def _read_parts(data: bytes, at: int) -> tuple[list[Any], int]:
    count, at = read_varint(data, at)
    parts = []
    for _ in range(count):
        part, at = read_value(data, at)
        parts.append(part)
    return parts, at


def _read_temporal(tag: int, data: bytes, at: int) -> tuple[date | time | timedelta, int]:
    if tag in (DATETIME, TIME):
        microseconds, fold = divmod(_CLOCK.unpack_from(data, at)[0], 2)
        zone, at = read_value(data, at + 8)
        moment = (_EPOCH + microseconds * _MICROSECOND).replace(tzinfo=zone_named(zone), fold=fold)
        return moment if tag == DATETIME else moment.timetz(), at
    days, at = _read_signed(data, at)
    if tag == DATE:
        return _EPOCH.date() + timedelta(days), at
    microseconds, at = _read_signed(data, at)
    return timedelta(days, 0, microseconds), at


def read_values(data: bytes) -> Iterator[Any]:
    at = 0
    while at < len(data):
        value, at = read_value(data, at)
        yield value
