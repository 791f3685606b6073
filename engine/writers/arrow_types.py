"""The type of a Parquet column, from all its values.

pyarrow's own inference sees one batch, and silently makes dates of datetimes and bytes of str.
"""

import importlib
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.engine.kernel.scalars import (
    PLAIN_TYPES,
    has_nanoseconds,
    plain_scalar,
    unpacked_array,
    what_would_be_lost,
)
from cartwheel.engine.kernel.text_cells import encodable
from cartwheel.model.limits import LIMITS

# A column's type, as plain data. It is None while only None was seen. Otherwise it is the name of a
# scalar type, a Decimal's number of places, [the kind of a list's items], or {field: kind}.
Kind = str | int | list["Kind"] | dict[str, "Kind"] | None

_SCALARS = {kind: kind.__name__ for kind in (bool, float, str, bytes, date, timedelta)}
_LARGE_INT = "int over 64 bits"
_AWARE = "datetime with a time zone"
_NANO = "datetime in nanoseconds"
_AWARE_NANO = "datetime in nanoseconds with a time zone"
_WIDER: dict[frozenset[str], Kind] = {
    frozenset({"int", "float"}): "float",
    frozenset({"int", _LARGE_INT}): _LARGE_INT,
    frozenset({"datetime", _NANO}): _NANO,
    frozenset({_AWARE, _AWARE_NANO}): _AWARE_NANO,
}


def plain(item: Any) -> Any:
    """Return the item without NumPy's types, subclasses or tuples."""
    if type(item) in PLAIN_TYPES:
        return item
    item = plain_scalar(item)
    if type(item) in PLAIN_TYPES:
        return item
    if isinstance(item, list | tuple):
        return [plain(part) for part in item]
    if isinstance(item, dict):
        return {plain(name): plain(part) for name, part in item.items()}
    unpacked = unpacked_array(item)
    return item if unpacked is item else plain(unpacked)


def kind_of(item: Any) -> Kind:
    """Return the item's kind. Raises PluginError if Parquet cannot hold it."""
    if type(item) not in PLAIN_TYPES:
        item = plain_scalar(item)
    exact = type(item)
    if exact is int:
        return "int" if -(1 << 63) <= item < 1 << 63 else _LARGE_INT
    if exact is str and not item.isascii():
        encodable(item)
    if exact in _SCALARS or item is None:
        return _SCALARS.get(exact)
    match item:
        case datetime() if exact is datetime:
            return "datetime" if item.utcoffset() is None else _AWARE
        case datetime() if has_nanoseconds(item):
            return _NANO if item.utcoffset() is None else _AWARE_NANO
        case time(tzinfo=None):
            return "time"
        case Decimal() if isinstance(exponent := item.as_tuple().exponent, int):
            return max(-exponent, 0)
        case list() | tuple():
            common: Kind = None
            for part in item:
                common = common_kind(common, kind_of(part), "a list")
            return [common]
        case dict() if all(type(plain_scalar(name)) is str for name in item):
            return {encodable(plain_scalar(name)): kind_of(part) for name, part in item.items()}
    if (unpacked := unpacked_array(item)) is not item:
        return kind_of(unpacked)
    advice = "Convert it to a str, number, date, list, or dict with str keys"
    raise PluginError(
        f"a {type_name(item)} cannot be written as Parquet: {brief(item)}. "
        + (what_would_be_lost(item) or advice)
    )


def common_kind(one: Kind, other: Kind, column: str) -> Kind:
    if one is None or other is None or one == other:
        return other if one is None else one
    match one, other:
        case str(), str() if wider := _WIDER.get(frozenset({one, other})):
            return wider
        case (int(first), int(second)):
            return max(first, second)
        case (int(places), "int") | ("int", int(places)):
            return places
        case list([first]), list([second]):
            return [common_kind(first, second, column)]
        case dict(first), dict(second):
            names = first | second
            if len(names) > LIMITS.columns:
                raise PluginError(
                    f"the dicts in {column} have over {LIMITS.columns:,} keys. Emit lists of them"
                )
            return {name: common_kind(first.get(name), second.get(name), name) for name in names}
    kinds = " and ".join(sorted(map(_name_of, (one, other))))
    raise PluginError(
        f"in Parquet a column has one type, but {column} holds both {kinds}. Convert them to one"
    )


def _name_of(kind: Kind) -> str:
    return kind if isinstance(kind, str) else "Decimal" if type(kind) is int else type_name(kind)


def arrow_type(kind: Kind) -> Any:
    arrow = importlib.import_module("pyarrow")
    match kind:
        case None:
            return arrow.null()
        case int(places):
            return arrow.decimal128(38, places)
        case list([item]):
            return arrow.list_(arrow_type(item))
        case dict(fields):
            struct = arrow.struct({name: arrow_type(part) for name, part in fields.items()})
            # Parquet has no struct without fields.
            return struct if fields else arrow.map_(arrow.string(), arrow.string())
    return {
        "bool": arrow.bool_(),
        "int": arrow.int64(),
        _LARGE_INT: arrow.decimal128(38, 0),
        "float": arrow.float64(),
        "str": arrow.string(),
        "bytes": arrow.binary(),
        "date": arrow.date32(),
        "time": arrow.time64("us"),
        "timedelta": arrow.duration("us"),
        "datetime": arrow.timestamp("us"),
        _AWARE: arrow.timestamp("us", "UTC"),
        _NANO: arrow.timestamp("ns"),
        _AWARE_NANO: arrow.timestamp("ns", "UTC"),
    }[str(kind)]
