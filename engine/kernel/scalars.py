"""Converts subclasses, and NumPy's and pandas' scalars, to built-in types that mean the same."""

import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

PLAIN_TYPES = frozenset(
    {type(None), bool, int, float, Decimal, str, bytes, date, datetime, time, timedelta, UUID}
)


def plain_scalar(item: Any) -> Any:
    """Return the item in one of PLAIN_TYPES, or unchanged if that would alter its meaning.

    An enum counts as its value, which may be of any type, such as a tuple. One that is itself
    a str or a number counts as that, since Python compares it so.
    """
    if type(item) in PLAIN_TYPES:
        return item
    if isinstance(item, Enum) and not isinstance(item, str | bytes | int | float):
        return plain_scalar(item.value)
    if (numpy := sys.modules.get("numpy")) and isinstance(item, numpy.generic):
        return _of_numpy(item)
    if _is_missing(item):
        return None
    base = _as_base_type(item)
    if base is item:
        return item
    if isinstance(base, date) and (base.year != item.year or _nanoseconds(item)):
        return item  # pandas' Timestamp reaches further, and is finer
    return base if is_nan(base) or item == base else item


def is_nan(value: Any) -> bool:
    return value.is_nan() if isinstance(value, Decimal) else bool(value != value)


def _is_missing(item: object) -> bool:
    pandas = sys.modules.get("pandas")
    masking = sys.modules.get("numpy.ma")
    if pandas and (item is pandas.NaT or item is pandas.NA):
        return True
    return masking is not None and item is masking.masked


def _as_base_type(item: Any) -> Any:
    match item:
        case str():
            return str.__str__(item)
        case bytes():
            return bytes.__bytes__(item)
        case int():
            return int.__int__(item)
        case float():
            return float.__float__(item)
        case datetime():
            return datetime.combine(datetime.date(item), datetime.timetz(item))
        case date():
            return date(item.year, item.month, item.day)
        case time():
            clock = (item.hour, item.minute, item.second, item.microsecond)
            return time(*clock, item.tzinfo, fold=item.fold)
        case timedelta():
            return timedelta(item.days, item.seconds, item.microseconds)
        case Decimal():
            return Decimal(item)
        case UUID():
            return UUID(int=item.int)
    return item


def _of_numpy(item: Any) -> Any:
    kind = item.dtype.kind
    if kind not in "mM":
        return item.item() if kind in "biuf" else _as_base_type(item)
    moment = item.item()
    if moment is None:  # NaT
        return None
    unit = sys.modules["numpy"].datetime_data(item.dtype)[0]
    if unit in ("ns", "ps", "fs", "as"):  # finer than Python's types, unless it is round
        in_microseconds = item.astype(f"{kind}8[us]")
        moment = in_microseconds.item() if in_microseconds == item else moment
    return moment if isinstance(moment, date | timedelta) else item


def _nanoseconds(item: object) -> int:
    """Return the nanoseconds beyond the microseconds. Some subclasses count from the second."""
    return getattr(item, "nanosecond", 0) % 1000


def has_nanoseconds(item: object) -> bool:
    """Return whether it is a pandas Timestamp with nanoseconds, which text and Parquet can keep."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(item, pandas.Timestamp) and item.nanosecond != 0


def what_would_be_lost(item: object) -> str:
    """Explain why an item that looks like a plain one cannot be converted, or return nothing."""
    if hasattr(item, "__arrow_c_stream__") and hasattr(item, "columns"):
        return "To write its rows, emit it as the whole value of the key ()"
    if type(item).__name__ == "datetime64":
        return "No datetime holds it. Make it a pandas.Timestamp, or round it"
    if isinstance(item, datetime) and _nanoseconds(item):
        return "It has nanoseconds, and a datetime has none. Round it, or use an int or a str"
    if isinstance(item, timedelta) and getattr(item, "nanoseconds", None):
        return "It has nanoseconds, and a timedelta has none. Round it, or use an int"
    if type(item) not in PLAIN_TYPES and (base := _as_base_type(item)) is not item:
        return f"It does not compare as the {type(base).__name__} that it holds. Convert it"
    return ""


def is_numpys_own(array: object) -> bool:
    """Return whether NumPy defines its class. Other subclasses add a meaning, such as a unit."""
    return type(array).__module__.partition(".")[0] == "numpy"


def unpacked_array(item: Any) -> Any:
    """Return an array's rows in a list, or its one element. Anything else is unchanged."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(item, numpy.ndarray) or not is_numpys_own(item):
        return item
    if item.dtype.names:  # records, which have no built-in type
        return item
    array = numpy.asarray(item)  # a matrix's rows are matrices, without end
    if hasattr(item, "mask"):
        array = numpy.ma.masked_array(array, item.mask)
    return list(array) if array.ndim else array[()]
