"""The inverse of `cell_text`: values from the text and the JSON that a job writes."""

import binascii
import functools
import importlib
import json
import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from uuid import UUID

if TYPE_CHECKING:
    from cartwheel.engine.tables.column_types import ColumnType

Parser = Callable[[Any], Any]

# What a parser raises for text that is not of its type
PARSE_ERRORS = ValueError, ArithmeticError, LookupError, TypeError, RecursionError
# The Python type of each kind of column that has no parts
SCALARS: dict[str, type] = {
    kind.__name__.lower(): kind
    for kind in (bool, int, float, Decimal, str, bytes, date, time, datetime, timedelta, UUID)
}
# fromisoformat would drop nanoseconds, and take 17.06 for 17:00:00.06.
ODD_FRACTION = re.compile(r"[.,](?:\d{6}0*[1-9]|(?<!:\d\d:\d\d.))")

# A number with a fraction keeps its digits, until its type says whether it was a float.
load_json = json.JSONDecoder(parse_float=Decimal).decode

_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_NANOSECONDS = re.compile(r":\d\d:\d\d\.\d{7,9}(?!\d)")
# The days are as Python, pandas and DuckDB write them.
_DURATION = re.compile(r"(?:(-?\d+) days?,? )?([-+]?)(\d+):([0-5]\d):([0-5]\d)(?:\.(\d{1,6})0*)?")


def scalar_parser(kind: Any) -> Parser:
    """Return the parser of a Python type's text. Any other function is its own parser."""
    return _PARSERS.get(kind, kind) if isinstance(kind, type) else kind


def text_parser(column: "ColumnType") -> Parser:
    """Return the parser of a whole cell, in which a list, a map or a struct is JSON."""
    convert = json_parser(column)
    return (lambda text: convert(load_json(text))) if column.parts else convert


def json_parser(column: "ColumnType") -> Parser:
    """Return a function that gives this type to what `load_json` has made."""
    convert = _of_present(column)

    def parse(value: Any) -> Any:
        if value is not None:
            return convert(value)
        if column.nullable:
            return None
        if column.kind == "float":
            return math.nan  # which JSON has no other way to write
        raise TypeError

    return parse


def _of_present(column: "ColumnType") -> Parser:
    parts = {name: json_parser(part) for name, part in column.parts}
    match column.kind:
        case "any" | "null":
            return _with_floats
        case "str":
            return functools.partial(_checked, str)
        case "list":
            return lambda items: list(map(parts["item"], _checked(list, items)))
        case "map":
            key, value = parts.values()
            return lambda pairs: {key(k): value(v) for k, v in _checked(dict, pairs).items()}
        case "struct":
            return functools.partial(_struct, parts, column.takes_tuples)
        case "time" | "datetime":
            return functools.partial(_moment, SCALARS[column.kind])
    parse = scalar_parser(SCALARS[column.kind])
    return lambda scalar: parse(str(scalar))


def _checked(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _with_floats(value: Any) -> Any:
    if type(value) is list:
        return list(map(_with_floats, value))
    if type(value) is dict:
        return {name: _with_floats(part) for name, part in value.items()}
    return float(value) if type(value) is Decimal else value


def _struct(fields: dict[str, Parser], takes_tuples: bool, value: Any) -> dict[str, Any]:
    if takes_tuples and type(value) is list:
        value = dict(zip(fields, value, strict=True))
    _checked(dict, value)
    # Only a null can be a NaN: a float that is not there is missing.
    if any(name not in value and parse(None) is not None for name, parse in fields.items()):
        raise TypeError
    return {name: parse(value.get(name)) for name, parse in fields.items()}


def _moment(kind: Any, text: str) -> Any:
    if not ODD_FRACTION.search(text):
        return kind.fromisoformat(text)
    if kind is datetime and _NANOSECONDS.search(text):
        return importlib.import_module("pandas").Timestamp(text)
    raise ValueError


class _Truth(dict[str, bool]):
    def __missing__(self, text: str) -> bool:
        return _TRUTH[text.lower()]


def _duration(text: str) -> timedelta:
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError
    days, sign, hours, minutes, seconds, fraction = found.groups("")
    clock = timedelta(
        seconds=int(hours) * 3600 + int(minutes) * 60 + int(seconds),
        microseconds=int(fraction.ljust(6, "0")),
    )
    return timedelta(int(days or 0)) + (-clock if sign == "-" else clock)


_PARSERS: dict[type, Parser] = {
    bool: _Truth(_TRUTH).__getitem__,
    bytes: functools.partial(binascii.a2b_base64, strict_mode=True),
    date: date.fromisoformat,
    datetime: datetime.fromisoformat,
    time: time.fromisoformat,
    timedelta: _duration,
}
