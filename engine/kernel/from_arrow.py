"""Makes Python values of Arrow's, as `to_pylist` does, but the same whatever else is installed.

A map is a dict. A time is one of the standard library's unless it has nanoseconds. Nothing is cut.
"""

import functools
import importlib
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any

from cartwheel.engine.errors import brief
from cartwheel.model.errors import CartwheelError

_EPOCH = datetime(1970, 1, 1)
_NANOSECONDS_IN = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NO_NANOSECONDS = "has nanoseconds, which Python's own types cannot hold"


class ArrowValueError(CartwheelError):
    """An Arrow value has no Python value that means the same."""


def arrow_rows(batch: Any) -> list[dict[str, Any]]:
    """Return a dict for each row of a RecordBatch."""
    names = column_names(batch)
    columns = [column_values(batch, number) for number in range(len(names))]
    if not columns:
        return [{} for _ in range(len(batch))]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def column_names(batch: Any) -> list[str]:
    # Interned, as a program's literals are, so that `row["name"]` need not compare the letters.
    return list(map(sys.intern, _distinct(batch.schema.names)))


def column_values(batch: Any, number: int) -> list[Any]:
    try:
        return arrow_values(batch.column(number))
    except ArrowValueError as error:
        raise ArrowValueError(f"in the column {batch.schema.names[number]!r}, {error}") from None


def arrow_values(array: Any) -> list[Any]:
    """Return the values of an Array."""
    kind = array.type
    try:
        return list(array.to_pylist() if _is_plain(kind) else map(_value, array))
    except (ValueError, OverflowError) as error:
        raise ArrowValueError(f"a {kind} is one that Python cannot hold ({error})") from None


def _distinct(names: Sequence[str]) -> Sequence[str]:
    if len(set(names)) < len(names):
        raise ArrowValueError(f"the name {_repeated(names)!r} is used twice, and a dict has one")
    return names


@functools.cache
def time_zone(name: str) -> tzinfo | None:
    """Return the zone that a timestamp's type names."""
    if not name:
        return None
    if name == "UTC":
        return UTC
    if offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)?", name):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    zoneinfo = importlib.import_module("zoneinfo")
    try:
        zone: tzinfo = zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError:
        raise ArrowValueError(
            f"the time zone {name!r} is unknown here. If it is a real one, declare tzdata"
        ) from None
    return zone


def nanosecond_timestamp(count: int, zone: tzinfo | None) -> Any:
    return _pandas().Timestamp(count, tz=zone)


def _is_plain(kind: Any) -> bool:
    """Return whether `to_pylist`, which is quicker, gives the same for this type."""
    arrow = importlib.import_module("pyarrow")
    special = arrow.MapType, arrow.DictionaryType, arrow.BaseExtensionType
    if hasattr(kind, "unit") or isinstance(kind, special):
        return False
    fields = list(map(kind.field, range(kind.num_fields)))
    _distinct([field.name for field in fields])
    return all(_is_plain(field.type) for field in fields)


def _value(scalar: Any) -> Any:
    if not scalar.is_valid:
        return None
    arrow = importlib.import_module("pyarrow")
    match scalar:
        case arrow.TimestampScalar():
            return _timestamp(scalar)
        case arrow.DurationScalar():
            return _elapsed(scalar) if _is_round(scalar) else _pandas().Timedelta(scalar.value)
        case arrow.Time32Scalar() | arrow.Time64Scalar():
            return _time_of_day(scalar)
        case arrow.MapScalar():
            return _dict_of(*map(arrow_values, scalar.values.flatten()))
        case arrow.ListScalar():  # of any size and layout
            return arrow_values(scalar.values)
        case arrow.StructScalar():
            names = _distinct([field.name for field in scalar.type])
            return {name: _value(scalar[number]) for number, name in enumerate(names)}
        case arrow.DictionaryScalar() | arrow.RunEndEncodedScalar() | arrow.UnionScalar():
            return _value(scalar.value)
    # An extension with a class of its own, such as UUID, knows its Python value.
    return _value(scalar.value) if type(scalar) is arrow.ExtensionScalar else scalar.as_py()


def _timestamp(scalar: Any) -> Any:
    zone = time_zone(scalar.type.tz or "")
    if not _is_round(scalar):
        return nanosecond_timestamp(scalar.value, zone)
    moment = _EPOCH + _elapsed(scalar)
    return moment if zone is None else moment.replace(tzinfo=UTC).astimezone(zone)


def _time_of_day(scalar: Any) -> time:
    if not _is_round(scalar):
        raise ArrowValueError(f"a time of day {_NO_NANOSECONDS}")
    if (elapsed := _elapsed(scalar)).days:
        raise ArrowValueError("a time of day is not from 00:00 to before 24:00, as Python's are")
    return (_EPOCH + elapsed).time()


def _is_round(scalar: Any) -> bool:
    return scalar.type.unit != "ns" or not scalar.value % 1000


def _elapsed(scalar: Any) -> timedelta:
    return timedelta(microseconds=scalar.value * _NANOSECONDS_IN[scalar.type.unit] // 1000)


def _pandas() -> Any:
    try:
        return importlib.import_module("pandas")
    except ModuleNotFoundError:
        raise ArrowValueError(f"a value {_NO_NANOSECONDS}. Declare pandas for it") from None


def _dict_of(keys: list[Any], values: list[Any]) -> dict[Any, Any]:
    if keys and isinstance(keys[0], list | dict):
        raise ArrowValueError(f"a map has the key {brief(keys[0])}, which a dict cannot have")
    pairs = dict(zip(keys, values, strict=True))
    if len(pairs) < len(keys):
        raise ArrowValueError(f"a map has the key {brief(_repeated(keys))} twice")
    return pairs


def _repeated(items: Sequence[Any]) -> Any:
    last = {item: index for index, item in enumerate(items)}
    return next(item for index, item in enumerate(items) if last[item] != index)
