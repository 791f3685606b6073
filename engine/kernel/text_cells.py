"""Converts keys and values to the text of cells, and to JSON."""

import binascii
import json
import math
from datetime import date, datetime
from typing import Any

from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.engine.kernel.scalars import (
    PLAIN_TYPES,
    has_nanoseconds,
    plain_scalar,
    unpacked_array,
    what_would_be_lost,
)
from cartwheel.engine.kernel.value_sequence import ValueSequence


class BadValue(PluginError):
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


def cell_bytes(item: object, column: int) -> bytes:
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
    if type(item) not in PLAIN_TYPES:
        item = plain_scalar(unpacked_array(item))
    if type(item) is str:
        return item if item.isascii() else encodable(item)
    if type(item) is int or type(item) is float:
        return repr(item)
    if item is None or type(item) is bool:
        return "" if item is None else "true" if item else "false"
    plain = jsonable(item)
    if isinstance(plain, str):
        return encodable(plain)
    return json_bytes(json.dumps(plain, ensure_ascii=False)).decode()


def jsonable(item: Any) -> Any:
    item = plain_scalar(item)
    kind = type(item)
    if kind is str or kind is int or kind is bool or item is None:
        return item
    if kind is float:
        if math.isinf(item):
            raise BadValue(f"JSON has no way to write {item}. Replace it by None or a str")
        return None if math.isnan(item) else item
    if kind is bytes:
        return binascii.b2a_base64(item, newline=False).decode()
    if isinstance(item, dict):
        return _json_object(item)
    if isinstance(item, list | tuple | ValueSequence):
        return [jsonable(part) for part in item]
    if kind is date or kind is datetime or has_nanoseconds(item):
        return item.isoformat()
    if (unpacked := unpacked_array(item)) is not item:
        return jsonable(unpacked)
    advice = "Convert it to a str, int, float, date, list or dict"
    raise PluginError(
        f"a {type_name(item)} cannot be written as text: {brief(item)}. "
        + (what_would_be_lost(item) or advice)
    )


def _json_object(mapping: dict[Any, Any]) -> dict[str, Any]:
    named = {}
    for key, value in mapping.items():
        # A name is a string, so it may be NaN or Infinity.
        scalar = plain_scalar(key)
        plain = scalar if type(scalar) is float else jsonable(key)
        name = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
        if name in named:
            raise PluginError(f"two keys of a dict would both be written as {name!r}. Rename one")
        named[name] = jsonable(value)
    return named
