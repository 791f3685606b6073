"""Keys as bytes whose order is the key order, and which are equal when the keys are.

A key is a tag and a body, and its end can be told without a length. A number is its floor, as a
big-endian integer whose tag gives sign and width; if it has a fraction, MORE and the float follow.
So 1, 1.0 and True share their bytes, and any int compares exactly with any float.
"""

import math
import struct
from datetime import UTC, date, datetime, timedelta
from typing import Any

from cartwheel.engine.errors import PluginError, brief, type_name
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

_CONSTANTS = {NONE: None, MINUS_INFINITY: -math.inf, INFINITY: math.inf, NAN: math.nan}
_MICROSECOND = timedelta(microseconds=1)
_TIME_BIAS = 1 << 62  # an aware time on 1 January of year 1 can lie before datetime.min
_DOUBLE = struct.Struct(">d")
_INVERTED = bytes(range(255, -1, -1))


def plain_key(key: Any, depth: int = 0) -> Any:
    """Return the key in built-in types, or raise an error if it may not be a key."""
    if type(key) in PLAIN_TYPES:
        return key
    if isinstance(key, tuple):
        if depth >= LIMITS.key_depth:
            raise PluginError(f"a key may nest at most {LIMITS.key_depth} tuples deep")
        return tuple(plain_key(item, depth + 1) for item in key)
    plain = plain_scalar(key)
    if type(plain) not in PLAIN_TYPES or _groups_otherwise(key, plain):
        advice = "Use None, bool, int, float, str, bytes, date, datetime, or a tuple of these"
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
    return kind.__hash__ is None or hash(key) != hash(plain)


def needs_spelling(key: Any) -> bool:
    """Return whether this plain key decodes to something equal but not the same, as 1.0 does."""
    match key:
        case tuple():
            return any(map(needs_spelling, key))
        case float():
            return key.is_integer()
        case datetime():
            return key.tzinfo not in (None, UTC) or key.fold == 1
    return isinstance(key, bool)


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
    if tag in (MINUS_BIG, BIG):
        width = data[body : body + 4]
        return body + 4 + int.from_bytes(width if tag == BIG else inverted(width))
    if MINUS_BIG < tag < BIG:
        end = body + abs(tag - ZERO)
        return end + 9 if end < len(data) and data[end] == MORE else end
    return body + {DATE: 3, NAIVE: 8, AWARE: 8}.get(tag, 0)


def decode_key(data: bytes, start: int = 0) -> Any:
    """Return the key that begins at `start`. Whatever follows it is ignored."""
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
    if tag in (NAIVE, AWARE):
        origin = datetime.min.replace(tzinfo=UTC if tag == AWARE else None)
        return origin + (int.from_bytes(body) - _TIME_BIAS) * _MICROSECOND
    return _CONSTANTS[tag]


def _decode_number(tag: int, body: bytes) -> int | float:
    if tag in (MINUS_BIG, BIG):
        body = body[4:]
    elif len(body) > abs(tag - ZERO):
        return float(_DOUBLE.unpack(body[-8:])[0])
    return -int.from_bytes(body) if tag < ZERO else int.from_bytes(body)
