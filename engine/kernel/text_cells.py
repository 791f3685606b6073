"""Converts keys and values to the text of cells, and to JSON."""

import binascii
import json
import math
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from json.encoder import encode_basestring
from types import NoneType
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import PluginError, RecordError, brief, type_name
from cartwheel.engine.kernel.cells import is_record, plain_cell, too_deep
from cartwheel.engine.kernel.scalars import PLAIN_TYPES, has_nanoseconds, what_would_be_lost
from cartwheel.model.limits import LIMITS

# The names of the types that a cell is read back as. A list or a dict is "json".
CELL_TYPES = {
    NoneType: "none",
    bool: "bool",
    int: "int",
    float: "float",
    Decimal: "decimal",
    str: "str",
    bytes: "bytes",
    date: "date",
    datetime: "datetime",
    time: "time",
    timedelta: "timedelta",
    UUID: "uuid",
}

# A Decimal that needs this many zeros beside its digits is written with an exponent.
_TOO_MANY_ZEROS = 100


class BadValue(RecordError):
    """The output's format takes values of this type, but not this one. So its record is bad."""


def in_column(error: PluginError, column: str | int) -> PluginError:
    return type(error)(f"in column {brief(column)}, {error}")


def flattened(item: Any) -> list[Any]:
    if not isinstance(item, tuple):
        return [item]
    cells = []
    for part in item:
        cells += flattened(part) if isinstance(part, tuple) else [part]
    return cells


def cell_type(item: object) -> str:
    """Name the type of a cell that can be written."""
    item = _plain(item)
    return CELL_TYPES.get(type(item)) or ("datetime" if has_nanoseconds(item) else "json")


def cell_bytes(item: object, column: str | int) -> bytes:
    """Return one unescaped cell in UTF-8. The caller spreads tuples over columns."""
    try:
        return cell_text(item).encode()
    except PluginError as error:
        raise in_column(error, column) from None


def encodable(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadValue(
            f"{brief(text)} holds a lone surrogate, which UTF-8 cannot. Replace it, or write jsonl"
        ) from None
    return text


def json_bytes(text: str) -> bytes:
    """Encode JSON as UTF-8. Python's escape for a lone surrogate is also valid JSON."""
    return text.encode(errors="backslashreplace")


def cell_text(item: object) -> str:
    """Return a cell as TSV and CSV hold it before escaping, or raise PluginError."""
    item = _plain(item)
    if type(item) is str:
        return item if item.isascii() else encodable(item)
    text = _scalar_text(item)
    return json_bytes(_json(item, " ", 0)).decode() if text is None else text


def json_text(item: object) -> str:
    """Return it as compact JSON, or raise PluginError."""
    return _json(item, "", 0)


def _plain(item: Any) -> Any:
    return item if type(item) in PLAIN_TYPES else plain_cell(item)


def _scalar_text(item: Any) -> str | None:
    kind = type(item)
    if kind is str or kind is int or kind is float or kind is UUID:
        return str(item)
    if item is None or kind is bool:
        return "" if item is None else "true" if item else "false"
    if kind is Decimal:
        return format(item, "f") if abs(item.adjusted()) < _TOO_MANY_ZEROS else str(item)
    if kind is bytes:
        return binascii.b2a_base64(item, newline=False).decode()
    if kind is timedelta:
        return _duration_text(item)
    if kind is date or kind is datetime or kind is time or has_nanoseconds(item):
        return str(item.isoformat())
    return None


def _duration_text(duration: timedelta) -> str:
    size = abs(duration)
    hours = 24 * size.days + size.seconds // 3600
    sign = "-" if duration.days < 0 else ""
    fraction = f".{size.microseconds:06}" if size.microseconds else ""
    return f"{sign}{hours:02}:{size.seconds // 60 % 60:02}:{size.seconds % 60:02}{fraction}"


def _json(item: Any, space: str, depth: int) -> str:
    """Return JSON that has `space` after its commas and colons."""
    item = _plain(item)
    kind = type(item)
    if item is None:
        return "null"
    if kind is float or kind is Decimal:
        if item.is_nan() if kind is Decimal else math.isnan(item):
            return "null"
        if item.is_infinite() if kind is Decimal else math.isinf(item):
            raise BadValue(f"JSON has no way to write {item}. Replace it by None or a str")
    if (text := _scalar_text(item)) is not None:
        return text if kind in (bool, int, float, Decimal) else encode_basestring(text)
    if depth >= LIMITS.cell_depth:
        raise too_deep()
    if kind is list:
        return "[" + f",{space}".join([_json(part, space, depth + 1) for part in item]) + "]"
    if is_record(item):
        return _json_object(plain_cell(item), space, depth + 1)
    advice = "Convert it to a str, int, float, date, list or dict"
    raise PluginError(
        f"a {type_name(item)} cannot be written as text: {brief(item)}. "
        + (what_would_be_lost(item) or advice)
    )


def _json_object(mapping: dict[Any, Any], space: str, depth: int) -> str:
    members = {}
    for key, value in mapping.items():
        name = _json_name(_plain(key), depth)
        if name in members:
            raise PluginError(f"two keys of a dict would both be written as {name!r}. Rename one")
        members[name] = f"{encode_basestring(name)}:{space}{_json(value, space, depth)}"
    return "{" + f",{space}".join(members.values()) + "}"


def _json_name(key: Any, depth: int) -> str:
    if key is None or type(key) is float:
        return json.dumps(key)  # a name is a string, so it may be NaN or Infinity
    text = _scalar_text(key)
    return _json(key, " ", depth) if text is None else text
