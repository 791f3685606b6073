"""Tests one condition of a filter on an Arrow column, or on a row group's statistics for it.

Values compare exactly, as in Python, but a float that meets a decimal counts as it is written.
"""

from bisect import bisect_left
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import brief
from cartwheel.engine.kernel.scalars import is_nan
from cartwheel.engine.readers.parquet.filters import COMPARISONS, MEMBERSHIPS, Condition
from cartwheel.engine.tables.arrow_types import compute, from_arrow, pyarrow

_KERNELS = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_CONVERSION_ERRORS = ValueError, TypeError, ArithmeticError, NotImplementedError


class Incomparable(Exception):
    """A condition's value cannot be compared with its column. The message follows "but"."""


class ColumnTest:
    """A condition, made ready for a column that is `stored` in that Arrow type."""

    def __init__(self, condition: Condition, stored: Any) -> None:
        arrow = pyarrow()
        self.column, self._sign, value = condition
        given = value if self._sign in MEMBERSHIPS else (value,)
        self._stored = _storage_of(stored)
        self._kind = from_arrow(arrow.field("", stored)).kind
        self._type = _compared_as(self._stored, self._kind)
        is_wanted = self._sign != "not in"
        self._takes_null = self._sign in MEMBERSHIPS and (None in given) == is_wanted
        has_nan = any(each is not None and is_nan(each) for each in given)
        self._takes_nan = self._sign == "!=" or (self._sign in MEMBERSHIPS and has_nan == is_wanted)
        ordinary = (each for each in given if each is not None and not is_nan(each))
        self._values = [] if self._kind == "null" else sorted(map(self._comparable, ordinary))
        # Arrow gets the values that the column's type holds exactly.
        self._exact = [each for each in self._values if _fits(each, self._type)]
        if self._kind == "float" and self._sign in MEMBERSHIPS and 0 in self._exact:
            self._exact += [0.0, -0.0]  # which Arrow's sets tell apart
        self._in_arrow = arrow.array(self._exact, self._type)

    def mask(self, column: Any) -> Any:
        """Return whether each value meets the condition."""
        arrow, functions = pyarrow(), compute()
        if self._kind == "null":
            return arrow.repeat(self._takes_null, len(column))
        column = getattr(column, "storage", column).cast(self._type)
        if self._sign in MEMBERSHIPS:
            found = functions.is_in(column, self._in_arrow)
            mask = found if self._sign == "in" else functions.invert(found)
            if self._kind == "float":
                mask = functions.if_else(functions.is_nan(column), self._takes_nan, mask)
            return functions.if_else(column.is_null(), self._takes_null, mask)
        if self._exact:
            mask = functions.call_function(_KERNELS[self._sign], [column, self._in_arrow[0]])
            return mask.fill_null(False)
        # As for ints and 2.5, or nanoseconds and the year 9999. Arrow would round, or fail.
        compare, (value,) = COMPARISONS[self._sign], self._values
        cells = column.cast(_in_microseconds(self._type), safe=False).to_pylist()
        return arrow.array([c is not None and compare(c, value) for c in cells], arrow.bool_())

    def may_match(self, statistics: Any, rows: int) -> bool:
        """Return False only if the statistics prove that none of the rows meets the condition."""
        if statistics is None:
            return True
        nulls = statistics.null_count if statistics.has_null_count else None
        if nulls == rows or (self._takes_null and nulls != 0):
            return self._takes_null
        # Statistics say nothing of NaN.
        if (self._kind == "float" and self._takes_nan) or not (ends := self._ends(statistics)):
            return True
        low, high = ends
        values = self._values
        if self._sign in ("<", "<=", ">", ">="):
            return bool(COMPARISONS[self._sign](low if "<" in self._sign else high, values[0]))
        first = bisect_left(values, low)
        has_one_within = first < len(values) and values[first] <= high
        if self._sign in ("=", "in"):
            return has_one_within
        return not (has_one_within and low == high)

    def _ends(self, statistics: Any) -> list[Any] | None:
        """Return bounds on the column's values, if there are any that can be read."""
        with suppress(*_CONVERSION_ERRORS):
            if not statistics.has_min_max:
                return None
            coarse = _in_microseconds(self._type)
            if coarse == self._type:
                ends = pyarrow().array([statistics.min, statistics.max], self._stored).cast(coarse)
            elif "nanoseconds" in statistics.logical_type.to_json():
                widened = [statistics.min_raw // 1000, -(-statistics.max_raw // 1000)]
                ends = pyarrow().array(widened, coarse)
            else:
                return None
            return None if any(map(is_nan, ends.to_pylist())) else list(ends.to_pylist())
        return None

    def _comparable(self, value: Any) -> Any:
        """Return the value as Python would have one of the column's."""
        is_zoned = getattr(self._type, "tz", None) is not None
        match self._kind, value:
            case "bool", bool():
                return value
            case _, bool():
                pass
            case "float", Decimal():
                return float(value)
            case "decimal", float():
                return Decimal(repr(value))
            case "int" | "float" | "decimal", int() | float() | Decimal():
                is_whole = self._kind == "int" and -(1 << 64) < value < 1 << 64 and value % 1 == 0
                return int(value) if is_whole else value
            case "str" | "bytes", str():
                return value.encode(errors="surrogatepass")
            case "uuid" | "bytes", UUID():
                return value.bytes
            case ("bytes", bytes()) | ("time", time(tzinfo=None)) | ("timedelta", timedelta()):
                return value
            case "date" | "datetime", datetime():
                if (value.utcoffset() is not None) == is_zoned:
                    return value
                raise Incomparable(f"only one of the column and {brief(value)} has a time zone")
            case "date" | "datetime", date() if not is_zoned:
                return datetime.combine(value, time())
        raise Incomparable(
            f"the column is {self._stored}, which cannot be compared with the "
            f"{type(value).__name__} {brief(value)}"
        )


def _storage_of(stored: Any) -> Any:
    if pyarrow().types.is_dictionary(stored):
        return stored.value_type
    return getattr(stored, "storage_type", stored)


def _compared_as(stored: Any, kind: str) -> Any:
    """Return a type that holds all the column's values, and most that it may be compared with."""
    arrow = pyarrow()
    match kind:
        case "str" | "bytes" | "uuid":
            return arrow.large_binary()
        case "float":
            return arrow.float64()
        case "date":
            return arrow.timestamp("us")
        case "decimal" if stored.bit_width < 128:
            return arrow.decimal128(stored.precision, stored.scale)
        case "list" | "map" | "struct":
            raise Incomparable(f"the column is {stored}, and filters take only plain columns")
    return stored if getattr(stored, "unit", "") == "ns" else _in_microseconds(stored)


def _in_microseconds(type: Any) -> Any:
    arrow = pyarrow()
    if arrow.types.is_timestamp(type):
        return arrow.timestamp("us", type.tz)
    if arrow.types.is_time(type):
        return arrow.time64("us")
    return arrow.duration("us") if arrow.types.is_duration(type) else type


def _fits(value: Any, type: Any) -> bool:
    with suppress(*_CONVERSION_ERRORS):
        held = pyarrow().scalar(value, type).as_py()
        return isinstance(value, datetime) or bool(held == value)  # zones may make them unequal
    return False
