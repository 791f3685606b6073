"""Keys as bytes whose order is the key order, and which are equal when the keys are.

A key is a tag and a body, and its end can be told without a length. A number is its floor, as a
big-endian integer whose tag gives sign and width; if it has a fraction, MORE and the float follow.
So 1, 1.0 and True share their bytes, and any int compares exactly with any float.

Runs and journals store these bytes, so they never change, and later types fit into the gaps. A
Decimal that no float equals is written as the float below it, then MORE and its digits. Times,
timedeltas and UUIDs have the tag AWARE and a subtag, which is above an aware datetime's first byte.
"""

import math
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.engine.kernel.named_tuples import plain_class_of
from cartwheel.engine.kernel.scalars import PLAIN_TYPES, plain_scalar, what_would_be_lost
from cartwheel.model.limits import LIMITS

END = 0x00
NONE = 0x01
MINUS_INFINITY = 0x02
MINUS_BIG = 0x03
ZERO = 0x0C  # ZERO - n and ZERO + n tag integers of n bytes, up to 8
BIG = 0x15
INFINITY = 0x16
NAN = 0x17
STR = 0x20
BYTES = 0x21
DATE = 0x22
NAIVE = 0x23
AWARE = 0x24
TUPLE = 0x25
# Above every tag. It marks a fraction, and a NUL that is text rather than the text's end.
MORE = 0xFF

NAIVE_TIME = 0x50
AWARE_TIME = 0x51
TIMEDELTA = 0x52
IDENTIFIER = 0x53

_CONSTANTS = {NONE: None, MINUS_INFINITY: -math.inf, INFINITY: math.inf, NAN: math.nan}
_MICROSECOND = timedelta(microseconds=1)
_TIME_BIAS = 1 << 62  # an aware time on 1 January of year 1 can lie before datetime.min
_DAYS_BIAS = 1 << 31
_DAY_MICROSECONDS = 86_400_000_000
# The size of a body under AWARE, by its first byte. A datetime's is 8.
_SUBTAG_SIZES = {NAIVE_TIME: 6, AWARE_TIME: 6, TIMEDELTA: 10, IDENTIFIER: 17}
_DOUBLE = struct.Struct(">d")
_INVERTED = bytes(range(255, -1, -1))


def plain_key(key: Any, depth: int = 0) -> Any:
    """Return the key in built-in types, or raise an error if it may not be a key."""
    if type(key) in PLAIN_TYPES:
        return key
    plain = plain_scalar(key)
    if isinstance(plain, tuple):
        if depth >= LIMITS.key_depth:
            raise PluginError(f"a key may nest at most {LIMITS.key_depth} tuples deep")
        items = tuple(plain_key(item, depth + 1) for item in plain)
        named: Any = plain_class_of(type(plain))
        return tuple.__new__(named, items) if named and len(named._fields) == len(items) else items
    if type(plain) not in PLAIN_TYPES or _groups_otherwise(key, plain):
        advice = (
            "Use None, bool, int, float, Decimal, str, bytes, date, datetime, time, timedelta, "
            "UUID, or a tuple or an enum of these"
        )
        raise PluginError(
            f"a {type_name(key)} cannot be a key or be ordered as one: {brief(key)}. "
            + (what_would_be_lost(key) or advice)
        )
    return plain


def _groups_otherwise(key: Any, plain: Any) -> bool:
    """Return whether a dict would group the key unlike its text, as it would a caseless str."""
    kind: Any = type(key)
    if type(plain) not in (str, bytes) or kind.__eq__ is type(plain).__eq__:
        return False
    if isinstance(key, Enum) and not isinstance(key, str | bytes):
        return False
    return kind.__hash__ is None or hash(key) != hash(plain)


def needs_spelling(key: Any) -> bool:
    """Return whether this plain key decodes to something equal but not the same, as 1.0 does."""
    match key:
        case tuple():
            return type(key) is not tuple or any(map(needs_spelling, key))
        case float():
            return key.is_integer()
        case datetime() | time():
            return key.tzinfo not in (None, UTC) or key.fold == 1
    return isinstance(key, bool | Decimal)


def encode_key(key: Any) -> bytes:
    return encode_plain(plain_key(key))


def encode_plain(key: Any) -> bytes:
    match key:
        case None:
            return bytes([NONE])
        case int():
            return _encode_int(key)
        case float():
            return _encode_float(key)
        case str():
            return _encode_text(STR, key.encode("utf-8", "surrogatepass"))
        case bytes():
            return _encode_text(BYTES, key)
        case datetime():
            offset = key.utcoffset()
            elapsed = key.replace(tzinfo=None) - datetime.min - (offset or timedelta())
            tag = NAIVE if offset is None else AWARE
            return bytes([tag]) + (elapsed // _MICROSECOND + _TIME_BIAS).to_bytes(8)
        case date():
            return bytes([DATE]) + key.toordinal().to_bytes(3)
        case Decimal():
            return _encode_decimal(key)
        case time():
            offset = key.utcoffset()
            elapsed = datetime.combine(date.min, key, None) - datetime.min - (offset or timedelta())
            head = bytes([AWARE, NAIVE_TIME if offset is None else AWARE_TIME])
            return head + (elapsed // _MICROSECOND + _DAY_MICROSECONDS).to_bytes(5)
        case timedelta():
            days, rest = divmod(key // _MICROSECOND, _DAY_MICROSECONDS)
            return bytes([AWARE, TIMEDELTA]) + (days + _DAYS_BIAS).to_bytes(4) + rest.to_bytes(5)
        case UUID():
            return bytes([AWARE, IDENTIFIER]) + key.bytes
    return bytes([TUPLE]) + b"".join(map(encode_plain, key)) + bytes([END])


def inverted(data: bytes) -> bytes:
    return data.translate(_INVERTED)


def _encode_text(tag: int, text: bytes) -> bytes:
    return bytes([tag]) + text.replace(b"\0", b"\0\xff") + bytes([END])


def _encode_int(number: int) -> bytes:
    width = (number.bit_length() + 7) // 8
    body = abs(number).to_bytes(width)
    if width <= 8:
        tag = ZERO - width if number < 0 else ZERO + width
    else:
        tag = MINUS_BIG if number < 0 else BIG
        body = width.to_bytes(4) + body
    return bytes([tag]) + (inverted(body) if number < 0 else body)


def _encode_float(number: float) -> bytes:
    if not math.isfinite(number):
        return bytes([NAN if math.isnan(number) else INFINITY if number > 0 else MINUS_INFINITY])
    floor = _encode_int(math.floor(number))
    if number.is_integer():
        return floor
    bits = _DOUBLE.pack(number)
    return floor + bytes([MORE]) + (inverted(bits) if number < 0 else bits)


def _encode_decimal(number: Decimal) -> bytes:
    if not number.is_finite():
        return _encode_float(math.nan if number.is_nan() else float(number))
    if number and number.adjusted() >= LIMITS.decimal_key_digits:
        raise PluginError(
            f"a Decimal that is a key or is ordered may have at most {LIMITS.decimal_key_digits} "
            f"digits before its point, unlike {brief(number)}. Use its str or its logarithm"
        )
    floor = math.floor(number)
    if floor == number:
        return _encode_int(floor)
    below = float(number)
    if Decimal.from_float(below) == number:
        return _encode_float(below)
    if Decimal.from_float(below) > number:
        below = math.nextafter(below, -math.inf)
    # Where no float lies between it and its floor, zeros put it ahead of those that follow.
    head = _encode_float(below) if below > floor else _encode_int(floor) + bytes([MORE]) + bytes(8)
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0").encode() + bytes([END])
    if number < 0:
        return head + bytes([MORE]) + _encode_int(-number.adjusted()) + inverted(digits)
    return head + bytes([MORE]) + _encode_int(number.adjusted()) + digits


def key_end(data: bytes, start: int = 0) -> int:
    """Return where the key that begins at `start` ends."""
    tag = data[start]
    body = start + 1
    if tag == TUPLE:
        while data[body] != END:
            body = key_end(data, body)
        return body + 1
    if tag in (STR, BYTES):
        end = data.index(END, body) + 1
        while end < len(data) and data[end] == MORE:
            end = data.index(END, end) + 1
        return end
    if MINUS_BIG <= tag <= BIG:
        return _number_end(data, start)
    if tag == AWARE:
        return body + _SUBTAG_SIZES.get(data[body], 8)
    return body + {DATE: 3, NAIVE: 8}.get(tag, 0)


def _number_end(data: bytes, start: int) -> int:
    tag = data[start]
    end = start + 1 + abs(tag - ZERO)
    if tag in (MINUS_BIG, BIG):
        width = data[start + 1 : start + 5]
        end = start + 5 + int.from_bytes(width if tag == BIG else inverted(width))
    if end < len(data) and data[end] == MORE:  # a float
        end += 9
    if end < len(data) and data[end] == MORE:  # a Decimal's exponent and digits
        end += 2 + abs(data[end + 1] - ZERO)
        end = data.index(MORE if tag < ZERO else END, end) + 1
    return end


def decode_key(data: bytes, start: int = 0) -> Any:
    """Return the key that begins at `start`, if it needs no spelling. What follows is ignored."""
    tag = data[start]
    if tag == TUPLE:
        items = []
        start += 1
        while data[start] != END:
            items.append(decode_key(data, start))
            start = key_end(data, start)
        return tuple(items)
    body = data[start + 1 : key_end(data, start)]
    if tag in (STR, BYTES):
        text = body[:-1].replace(b"\0\xff", b"\0")
        return text.decode("utf-8", "surrogatepass") if tag == STR else text
    if MINUS_BIG <= tag <= BIG:
        return _decode_number(tag, inverted(body) if tag < ZERO else body)
    if tag == DATE:
        return date.fromordinal(int.from_bytes(body))
    if tag == AWARE and body[0] in _SUBTAG_SIZES:
        return _decode_subtagged(body[0], body[1:])
    if tag in (NAIVE, AWARE):
        origin = datetime.min.replace(tzinfo=UTC if tag == AWARE else None)
        return origin + (int.from_bytes(body) - _TIME_BIAS) * _MICROSECOND
    return _CONSTANTS[tag]


def _decode_subtagged(subtag: int, body: bytes) -> time | timedelta | UUID:
    if subtag == IDENTIFIER:
        return UUID(bytes=body)
    if subtag == TIMEDELTA:
        return timedelta(int.from_bytes(body[:4]) - _DAYS_BIAS, 0, int.from_bytes(body[4:]))
    origin = datetime.min.replace(tzinfo=UTC if subtag == AWARE_TIME else None)
    return (origin + int.from_bytes(body) * _MICROSECOND).timetz()


def _decode_number(tag: int, body: bytes) -> int | float:
    if tag in (MINUS_BIG, BIG):
        body = body[4:]
    elif len(body) > abs(tag - ZERO):
        return float(_DOUBLE.unpack(body[-8:])[0])
    return -int.from_bytes(body) if tag < ZERO else int.from_bytes(body)
