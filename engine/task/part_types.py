"""Says which types a part's columns held, so that a client can read its text back exactly."""

import itertools
from typing import TYPE_CHECKING

from cartwheel.engine.tables.naming import default_names
from cartwheel.engine.writers.base import Writer
from cartwheel.engine.writers.plain import TsvWriter
from cartwheel.model.execution.layout import Layout, parts_of, width_of
from cartwheel.model.reporting.column_types import Held, packed

if TYPE_CHECKING:
    from cartwheel.engine.tables.column_types import ColumnType

# The kinds of column and of cell that the report calls something else
_NAMES = {
    "any": "Any",
    "decimal": "Decimal",
    "json": "JSON",
    "map": "dict",
    "none": "None",
    "null": "None",
    "uuid": "UUID",
}
_OF_EMPTY_DICTS: dict[str, Held] = {"key": {"str": {}}, "value": {"str": {}}}


def types_in_part(writer: Writer) -> bytes:
    """Return a finished writer's types for its TaskResult, or nothing if it wrote no table."""
    if isinstance(writer, TsvWriter):
        names = _tsv_names(writer.options.columns, writer.layouts.spread.widest)
        columns = zip(names, itertools.chain(writer.types, itertools.repeat(())), strict=False)
        return packed({n: {_NAMES.get(kind, kind): {} for kind in kinds} for n, kinds in columns})
    if not hasattr(writer, "column_types"):
        return b""
    return types_of(writer.column_types(), writer.options.declared)


def types_of(found: dict[str, "ColumnType"], declared: "ColumnType | None") -> bytes:
    # Declared columns are written in their own order, whichever the rows had.
    absent: dict[str, Held] = {name: {"None": {}} for name in (declared.fields if declared else ())}
    return packed(absent | {name: _column(column) for name, column in found.items()})


def _tsv_names(given: tuple[str, ...], layout: Layout) -> list[str]:
    """Name the columns of rows that have no header, as the other formats would."""
    if given:
        return [*given, *(f"column_{n + 1}" for n in range(len(given), width_of(layout)))]
    widths = zip(("key", "value"), map(width_of, parts_of(layout)), strict=False)
    return [name for stem, width in widths for name in default_names(stem, width)]


def _column(column: "ColumnType") -> Held:
    return _held(column) | ({"None": {}} if column.nullable else {})


def _held(column: "ColumnType") -> Held:
    """Leave out whether it held None, since the JSON that lists and dicts become says so."""
    parts = {name: _held(part) for name, part in column.parts}
    if column.kind == "map" and not column.arrow and parts == _OF_EMPTY_DICTS:
        parts = {}  # so that they do not make a mixture of what other parts have
    return {_NAMES.get(column.kind, column.kind): parts}
