"""Checks Parquet's `filters`, which are written as in pyarrow."""

import operator
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.scalars import is_nan, plain_scalar

# A column, an operator and a value, which for "in" and "not in" is a tuple of values
Condition = tuple[str, str, Any]
# A row matches if it meets all the conditions of any one of these.
Filters = tuple[tuple[Condition, ...], ...]

COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
MEMBERSHIPS = "in", "not in"
_VALUE_TYPES = {bool, int, float, Decimal, str, bytes, UUID, type(None)}
_VALUE_TYPES |= {date, datetime, time, timedelta}


def checked_filters(filters: Any) -> Filters:
    """Return the filters as plain tuples, which are the same in every process."""
    alternatives = [filters] if _is_list(filters) and _is_condition(filters[0]) else filters
    if not _is_list(alternatives) or not all(
        _is_list(conditions) and all(map(_is_condition, conditions)) for conditions in alternatives
    ):
        raise PluginError(
            'Parquet\'s filters must be a list of conditions, such as [("year", "=", 1995)], '
            f"or a list of such lists, of which any may hold, not {brief(filters)}"
        )
    return tuple(tuple(_checked(*each) for each in conditions) for conditions in alternatives)


def _is_list(item: object) -> bool:
    return isinstance(item, list | tuple) and bool(item)


def _is_condition(item: Any) -> bool:
    return _is_list(item) and len(item) == 3 and isinstance(item[0], str)


def _checked(column: str, sign: Any, value: Any) -> Condition:
    filter = f"the filter {brief((column, sign, value))}"
    sign = "=" if sign == "==" else sign
    if sign in MEMBERSHIPS:
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise PluginError(f"{filter} needs a list or a set of values")
        return column, sign, tuple(sorted((_plain(each, filter) for each in value), key=repr))
    if not isinstance(sign, str) or sign not in COMPARISONS:
        known = ", ".join([*COMPARISONS, *MEMBERSHIPS])
        raise PluginError(f"{filter} has an unknown operator. Use one of: {known}")
    value = _plain(value, filter)
    if value is None or is_nan(value):
        remedy = brief((column, "not in" if sign == "!=" else "in", [value]))
        raise PluginError(f"in {filter}, nothing compares with {value}. Write {remedy}")
    return column, sign, value


def _plain(value: Any, filter: str) -> Any:
    value = plain_scalar(value.as_py() if hasattr(value, "as_py") else value)
    if type(value) not in _VALUE_TYPES:
        raise PluginError(
            f"{filter} has a {type(value).__name__}, where it needs a number, a bool, a str, "
            "bytes, a UUID, a date, or a datetime, time or timedelta with no nanoseconds"
        )
    return value
