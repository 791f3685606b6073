"""Values as bytes: a tag and a body for the types known here, and a pickle for the rest.

A value is written in the first of these ways that suits it:

1. Shallow built-in data, as a tree.
2. A short value in which no container appears twice, as a tree.
3. As NUMBERED parts, where a part that comes AGAIN is only its number. This keeps shared parts
   shared, and writes each str, class and time zone once, as pickle does.
4. As one pickle, if it has a cycle, is very deep, or holds a type that is not known here.
"""

import functools
import importlib
import pickle
import struct
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID, SafeUUID

from cartwheel.engine.kernel import classes
from cartwheel.engine.kernel.array_values import array_bytes, read_array
from cartwheel.engine.serialization.pickler import package_of, pickled

# Runs store these, so they never change.
NONE, FALSE, TRUE, INT, FLOAT, STR, BYTES, TUPLE, LIST, DICT, PICKLE = range(11)
SET, FROZENSET, BIG_INT, DECIMAL, ARRAY, DATE, DATETIME, TIME, TIMEDELTA, IDENTIFIER = range(11, 21)
INSTANCE = 21  # plus its classes.Form
NUMBERED, AGAIN = 24, 25

SHALLOW_DEPTH = 4
SHORT_BYTES = 512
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
    for writer in (_ShallowWriter, _TreeWriter, _NumberingWriter):
        with suppress(_Unsuitable):
            return writer(is_row).encode(value)
    return bytes([PICKLE]) + sized(pickled(value, is_row))


class _Writer:
    def __init__(self, is_row: bool) -> None:
        self.is_row = is_row
        self.out = bytearray()

    def encode(self, value: object) -> bytes:
        self.put(value, 0)
        return bytes(self.out)

    def meet(self, container: object) -> None:
        """Note a part whose identity matters."""

    def put(self, value: Any, depth: int) -> None:
        kind = type(value)
        if scalar := _encode_scalar(value):
            self.out += scalar
            if kind is datetime or kind is time:
                if (zone := zone_name(value.tzinfo)) is False:
                    raise _Unsuitable
                self.put(zone, 0)
        elif depth == MAX_DEPTH:
            raise _Unsuitable
        elif kind in _CONTAINERS:
            if value or kind is not tuple:
                self.meet(value)
            self.out.append(_CONTAINERS[kind])
            self.put_parts(list(chain(*value.items())) if kind is dict else value, depth + 1)
        elif description := classes.describe(kind, self.is_row):
            if (parts := classes.parts_of(value, description)) is None:
                raise _Unsuitable
            if description.form is not classes.Form.ENUM:
                self.meet(value)
            self.out.append(INSTANCE + description.form)
            self.put(description.label, depth + 1)
            self.put_parts(parts, depth + 1)
        elif array := array_bytes(value):
            if kind is sys.modules["numpy"].ndarray:
                self.meet(value)
            self.out += bytes([ARRAY]) + sized(array)
        else:
            raise _Unsuitable

    def put_parts(self, parts: Collection[Any], depth: int) -> None:
        self.out += varint(len(parts))
        for part in parts:
            self.put(part, depth)


class _ShallowWriter(_Writer):
    def put(self, value: Any, depth: int) -> None:
        if type(value) in (tuple, list, dict):
            is_suitable = depth < SHALLOW_DEPTH
        elif depth == 0:
            is_suitable = _encode_scalar(value) is not None
        else:
            is_suitable = type(value) in (str, bytes) or _is_tiny(value)
        if not is_suitable:
            raise _Unsuitable
        super().put(value, depth)


class _TreeWriter(_Writer):
    def __init__(self, is_row: bool) -> None:
        super().__init__(is_row)
        self.met: set[int] = set()

    def meet(self, container: object) -> None:
        if id(container) in self.met:
            raise _Unsuitable
        self.met.add(id(container))

    def put(self, value: Any, depth: int) -> None:
        if len(self.out) > SHORT_BYTES:
            raise _Unsuitable
        super().put(value, depth)


class _NumberingWriter(_Writer):
    """Numbers the parts in the order in which they end."""

    def __init__(self, is_row: bool) -> None:
        super().__init__(is_row)
        self.out.append(NUMBERED)
        self.numbers: dict[object, int | None] = {}  # None until the part ends
        self.parts: list[object] = []  # kept, so that no other can have the same id

    def put(self, value: Any, depth: int) -> None:
        key = value if type(value) in (str, bytes) else id(value)
        if _is_tiny(value):
            super().put(value, depth)
        elif key not in self.numbers:
            self.numbers[key] = None
            super().put(value, depth)
            self.numbers[key] = len(self.parts)
            self.parts.append(value)
        elif (number := self.numbers[key]) is None:  # a cycle
            raise _Unsuitable
        else:
            self.out += bytes([AGAIN]) + varint(number)


def _is_tiny(value: Any) -> bool:
    """Return whether the value's tag is at most FLOAT. Such parts get no number."""
    kind = type(value)
    return -(1 << 63) <= value < 1 << 63 if kind is int else value is None or kind in (bool, float)


def _encode_scalar(value: Any) -> bytes | None:
    """Encode a scalar, but for the name of a clock's zone, which follows as a part."""
    kind = type(value)
    if value is None or kind is bool:
        return bytes([_CONSTANTS.index(value)])
    if kind is int:
        if _is_tiny(value):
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
        return bytes([TIME if kind is time else DATETIME]) + clock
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


@functools.lru_cache(4096, typed=True)
def zone_named(name: bool | int | str | bytes | None) -> Any:
    if name is None or name is True:
        return UTC if name else None
    if isinstance(name, int):
        return timezone(name * _MICROSECOND)
    if isinstance(name, bytes):
        return pickle.loads(name)
    return importlib.import_module("zoneinfo").ZoneInfo(name)


def read_value(data: bytes, at: int = 0, numbered: list[Any] | None = None) -> tuple[Any, int]:
    """Return the value that begins at `at`, and where it ends."""
    if data[at] == NUMBERED:
        return read_value(data, at + 1, [])
    if numbered is None or data[at] <= FLOAT:
        return _read_new(data, at, numbered)
    if data[at] == AGAIN:
        number, at = read_varint(data, at + 1)
        return numbered[number], at
    value, at = _read_new(data, at, numbered)
    numbered.append(value)
    return value, at


def _read_new(data: bytes, at: int, numbered: list[Any] | None) -> tuple[Any, int]:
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
        return _read_temporal(tag, data, at, numbered)
    if tag >= INSTANCE:
        label, at = read_value(data, at, numbered)
        parts, at = _read_parts(data, at, numbered)
        return classes.rebuilt(tag - INSTANCE, classes.load(label), parts), at
    parts, at = _read_parts(data, at, numbered)
    if tag == DICT:
        return dict(zip(parts[::2], parts[1::2], strict=True)), at
    return {TUPLE: tuple, LIST: list, SET: set, FROZENSET: frozenset}[tag](parts), at


def _read_parts(data: bytes, at: int, numbered: list[Any] | None) -> tuple[list[Any], int]:
    count, at = read_varint(data, at)
    parts = []
    for _ in range(count):
        part, at = read_value(data, at, numbered)
        parts.append(part)
    return parts, at


def _read_temporal(tag: int, data: bytes, at: int, numbered: list[Any] | None) -> tuple[Any, int]:
    if tag in (DATETIME, TIME):
        microseconds, fold = divmod(_CLOCK.unpack_from(data, at)[0], 2)
        zone, at = read_value(data, at + 8, numbered)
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
