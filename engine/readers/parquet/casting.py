"""Converts an Arrow column to the type that a job declared for it, if nothing is lost."""

import functools
from dataclasses import replace
from typing import Any

from cartwheel.engine.tables.arrow_types import arrow_type, from_arrow, pyarrow
from cartwheel.engine.tables.column_types import NAIVE, ColumnType

# From one kind to another. Arrow's cast refuses each value that would change.
_CASTS = {
    ("int", "float"),
    ("int", "decimal"),
    ("float", "int"),  # pandas keeps ints as floats once one is missing
    ("decimal", "int"),
    ("bytes", "str"),  # as Impala stores text
    ("bytes", "uuid"),
}
# Python's type for these has no one Arrow type that holds every value.
_KEPT_AS_STORED = "any", "decimal", "datetime", "time", "timedelta"


class Misfit(Exception):
    """A column is not of its declared type. The message follows "but"."""


def conformed(column: Any, declared: ColumnType) -> Any:
    arrow = pyarrow()
    stored = column.type
    if (target := _target_of(stored, declared)) is None:
        raise Misfit(f"it is stored as {stored}. Declare that type, and convert it in Map")
    if stored == arrow.null():
        column = arrow.nulls(len(column), target)
    elif stored != target:
        try:
            column = column.cast(target)
        except (arrow.ArrowInvalid, arrow.ArrowTypeError, NotImplementedError) as error:
            raise Misfit(
                f"it is stored as {stored}, and cannot be converted without loss ({error}). "
                "Declare a type that holds it"
            ) from None
    _refuse_nulls(column, declared)
    return column


@functools.lru_cache(4096)
def _target_of(stored: Any, declared: ColumnType) -> Any:
    """Return the Arrow type to cast to, or None."""
    try:
        return _target(from_arrow(pyarrow().field("", stored)), declared)
    except Misfit:
        return None


def _target(stored: ColumnType, declared: ColumnType) -> Any:
    if declared.parts:
        return _nested_target(stored, declared)
    if not _can_cast(stored, declared):
        raise Misfit
    if declared.arrow or declared.bits:
        return arrow_type(declared)
    if declared.kind == "any":
        return arrow_type(stored)
    if stored.kind == declared.kind:
        if declared.zone:
            return arrow_type(replace(declared, unit=stored.unit))
        if declared.kind in _KEPT_AS_STORED or (stored.bits == 64 and not stored.signed):
            return arrow_type(stored)
    return arrow_type(declared)


def _can_cast(stored: ColumnType, declared: ColumnType) -> bool:
    if stored.kind == "null" or declared.kind == "any":
        return True
    if declared.kind == "float" and (declared.bits or 64) < 64:
        # Arrow would round, unless it is from an int to 32 bits.
        is_checked = stored.kind == "int" and declared.bits == 32
        return is_checked or (stored.kind == "float" and (stored.bits or 0) <= (declared.bits or 0))
    if stored.kind == declared.kind == "datetime" and declared.zone is not None:
        return (stored.zone == NAIVE) == (declared.zone == NAIVE)
    return stored.kind == declared.kind or (stored.kind, declared.kind) in _CASTS


def _nested_target(stored: ColumnType, declared: ColumnType) -> Any:
    arrow = pyarrow()
    is_any_dict = declared.kind == "map" and declared.fields["value"].kind == "any"
    if stored.kind == "struct" and is_any_dict:
        return arrow_type(stored)
    if stored.kind not in ("null", declared.kind):
        raise Misfit
    found = stored.fields
    parts = {
        name: _target(found.get(name, ColumnType("null")), part) for name, part in declared.parts
    }
    if declared.arrow:
        return arrow_type(declared)
    if declared.kind == "list":
        return arrow.list_(parts["item"])
    if declared.kind == "map":
        key = arrow.string() if parts["key"] == arrow.null() else parts["key"]
        return arrow.map_(key, parts["value"])
    return arrow.struct(parts)


def _refuse_nulls(column: Any, declared: ColumnType, where: str = "it") -> None:
    if column.null_count and not declared.nullable:
        raise Misfit(f"{where} has nulls. Declare {where} as {declared} | None")
    if all(part.nullable for part in declared.all_within()[1:]):
        return
    arrow = pyarrow()
    present = column.drop_null() if column.null_count else column
    if declared.kind == "struct":
        for name, part in declared.parts:
            _refuse_nulls(present.field(name), part, f"its field {name!r}")
    elif declared.kind == "list":
        _refuse_nulls(present.flatten(), declared.fields["item"], "its item")
    elif arrow.types.is_map(present.type):
        first, last = present.offsets[0].as_py(), present.offsets[-1].as_py()
        _refuse_nulls(present.items[first:last], declared.fields["value"], "its value")
