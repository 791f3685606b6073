"""A pair as named cells, and the columns that all of an output's pairs have between them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.engine.kernel.text_cells import cell_text, encodable, flattened, in_column
from cartwheel.engine.writers.arrow_types import Kind, common_kind, kind_of
from cartwheel.engine.writers.padding import LayoutTracker, fills, layout_of, padded
from cartwheel.model.execution.layout import Layout, Spread, nested, parts_of, width_of
from cartwheel.model.limits import LIMITS

# Each column, in the order that they first appear. Its kind is None unless it is needed.
Schema = dict[str, Kind]

_STR = frozenset({str})


def named_cells(key: Any, value: Any, columns: tuple[str, ...], layout: Layout) -> dict[str, Any]:
    """Return a pair as a row. A `layout` of 0 says that no pair of the output needs padding."""
    is_dict = isinstance(value, dict)
    if type(value) is dict and not columns and key == () and _STR.issuperset(map(type, value)):
        return value  # the commonest case needs no work
    if layout:
        names, cells = _padded_cells(key, value, columns, layout)
    else:
        keys = flattened(key)
        values = [] if is_dict else flattened(value)
        names = _names(len(keys), len(values), is_dict, columns)
        cells = keys + values
    row = dict(zip(names, cells, strict=False))
    if not is_dict:
        return row
    own = value if _STR.issuperset(map(type, value)) else {cell_text(n): value[n] for n in value}
    if len(own) < len(value) or not row.keys().isdisjoint(own):
        every = [*row, *map(cell_text, value)]
        raise PluginError(
            f"two columns would be named {next(n for n in every if every.count(n) > 1)!r}. "
            "Rename one, or emit the key () to write only the dict"
        )
    return row | dict.fromkeys(columns[len(row) :]) | own


def _padded_cells(
    key: Any, value: Any, columns: tuple[str, ...], layout: Layout
) -> tuple[tuple[str, ...], list[Any]]:
    is_dict = isinstance(value, dict)
    of_key, of_value, _ = parts_of(layout)
    if not columns:  # then a key or value that is no tuple has a column of its own
        of_key = of_key if isinstance(key, tuple) else 1
        of_value = of_value if isinstance(value, tuple) else 1
    elif not (fills(key, of_key) and (is_dict or fills(value, of_value))):
        raise PluginError(
            f"the columns are named {brief(list(columns))}, but {brief((key, value))} has a "
            "shorter tuple than other pairs have. Give them all the same lengths, or put None in "
            "place of a whole tuple"
        )
    keys = width_of(of_key)
    values = 0 if is_dict else width_of(of_value)
    cells = _filled(padded(key, of_key), keys) + ([] if is_dict else padded(value, of_value))
    names = _names(keys, values, is_dict, columns)
    return names, _filled(cells, keys + values) if columns else cells


def _filled(cells: list[Any], width: int) -> list[Any]:
    return cells + [None] * (width - len(cells))


@functools.lru_cache
def _names(keys: int, values: int, is_dict: bool, columns: tuple[str, ...]) -> tuple[str, ...]:
    if not columns:
        return _numbered("key", keys) + _numbered("value", values)
    if len(columns) < keys + values or (len(columns) > keys + values and not is_dict):
        raise PluginError(
            f"the columns are named {brief(list(columns))}, but a pair spreads over "
            f"{keys + values}: {keys} of its key and {values} of its value. Give each one name"
        )
    return columns


def _numbered(name: str, count: int) -> tuple[str, ...]:
    return (name,) if count == 1 else tuple(f"{name}_{number + 1}" for number in range(count))


def converted(convert: Callable[[Any], Any], row: dict[Any, Any]) -> dict[str, Any]:
    """Convert each cell of a row. An error says in which column it is."""
    cells = {}
    for name, cell in row.items():
        try:
            cells[name] = convert(cell)
        except PluginError as error:
            raise in_column(error, name) from None
    return cells


@dataclass
class RowNamer:
    """Names cells while the output's layout may be unknown, and tracks the layouts it sees."""

    columns: tuple[str, ...]
    layouts: LayoutTracker

    def named_cells(self, key: Any, value: Any) -> dict[str, Any] | None:
        """Return the pair as a row, or None once rows need padding: the task will be run again."""
        columns, layouts = self.columns, self.layouts
        layouts.note(_table_layout(layout_of(key, 1), layout_of(value, 1)))
        if columns and not layouts.known and self._may_need_padding(key, value):
            layouts.ask_for_padding()
        return (
            None if layouts.spread.is_shifted else named_cells(key, value, columns, layouts.known)
        )

    def _may_need_padding(self, key: Any, value: Any) -> bool:
        """Whether it has too few cells for the names, but a None that may stand for a tuple."""
        if isinstance(value, dict):
            return False
        cells = flattened((key, value))
        return len(cells) < len(self.columns) and any(plain_scalar(c) is None for c in cells)


@functools.lru_cache
def _table_layout(of_key: Layout, of_value: Layout) -> Layout:
    """Return a pair's layout as though a cell followed it, since names depend on all its width."""
    return nested([of_key, of_value, 1])


class SchemaFinder:
    """A map that emits only the schema and spread of what it saw, under its output's name."""

    def __init__(
        self, *, output: str, columns: tuple[str, ...], with_kinds: bool, layout: Layout = 0
    ) -> None:
        self._output = output
        self._with_kinds = with_kinds
        self._namer = RowNamer(columns, LayoutTracker(layout))
        self._schema: Schema = {}
        self._latest: Schema = {}

    def __call__(self, key: Any, value: Any) -> Any:
        if (row := self._namer.named_cells(key, value)) is None:
            return
        schema = converted(kind_of, row) if self._with_kinds else dict.fromkeys(row)
        if schema != self._latest:
            widen(self._schema, schema)
            self._latest = schema

    def close(self) -> Iterator[tuple[str, Schema | Spread]]:
        yield self._output, self._schema
        yield self._output, self._namer.layouts.spread


def widen(schema: Schema, other: Schema) -> None:
    """Change `schema` so that it also has room for the rows of `other`."""
    for name, kind in other.items():
        schema[encodable(name)] = common_kind(schema.get(name), kind, name)
    if len(schema) > LIMITS.columns:
        raise PluginError(
            f"the output would have over {LIMITS.columns:,} columns, one for each key of its "
            "dicts. Write jsonl or tsv, or put the dict in a tuple to keep it in one column"
        )
