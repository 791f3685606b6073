"""A pair as named cells, and the columns that all of an output's pairs have between them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.engine.kernel.text_cells import cell_text, encodable, flattened, in_column
from cartwheel.engine.writers.arrow_types import Kind, common_kind, kind_of
from cartwheel.engine.writers.padding import Survey, fills, layout_of, padded
from cartwheel.model.execution.layout import Layout, Spread, nested, parts_of, width_of
from cartwheel.model.limits import LIMITS

# Each column, in the order that they first appear. Only Parquet needs their kinds.
Shape = dict[str, Kind]

_STR = frozenset({str})


def named_cells(key: Any, value: Any, columns: tuple[str, ...], layout: Layout) -> dict[str, Any]:
    """With no layout, all the output's pairs have the same one."""
    is_dict = isinstance(value, dict)
    if type(value) is dict and not columns and key == () and _STR.issuperset(map(type, value)):
        return value  # the commonest table, at once
    if layout:
        names, cells = _padded_cells(key, value, columns, layout)
    else:
        keys, values = flattened(key), [] if is_dict else flattened(value)
        names, cells = _names(len(keys), len(values), is_dict, columns), keys + values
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
    """Without `columns`, a key or value that is no tuple has a column of its own."""
    is_dict, (of_key, of_value, _) = isinstance(value, dict), parts_of(layout)
    if not columns:
        of_key = of_key if isinstance(key, tuple) else 1
        of_value = of_value if isinstance(value, tuple) else 1
    elif not (fills(key, of_key) and (is_dict or fills(value, of_value))):
        raise PluginError(
            f"the columns are named {brief(list(columns))}, but {brief((key, value))} has a "
            "shorter tuple than other pairs have. Give them all the same lengths, or put None in "
            "place of a whole tuple"
        )
    keys, values = width_of(of_key), 0 if is_dict else width_of(of_value)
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
    """An error says in which column it is."""
    cells = {}
    for name, cell in row.items():
        try:
            cells[name] = convert(cell)
        except PluginError as error:
            raise in_column(error, name) from None
    return cells


class Namer:
    """Names cells while the output's layout may be unknown, and so surveys it too."""

    def __init__(self, columns: tuple[str, ...], survey: Survey) -> None:
        self._columns, self._survey = columns, survey

    def named_cells(self, key: Any, value: Any) -> dict[str, Any] | None:
        """None once the rows are found to need padding, for which the task is run again."""
        survey, columns = self._survey, self._columns
        survey.note(_table_layout(layout_of(key, 1), layout_of(value, 1)))
        if columns and not survey.known and self._may_need_padding(key, value):
            survey.ask_for_padding()
        return None if survey.spread.is_shifted else named_cells(key, value, columns, survey.known)

    def _may_need_padding(self, key: Any, value: Any) -> bool:
        """Whether it has too few cells for the names, but a None that may stand for a tuple."""
        if isinstance(value, dict) or len(cells := flattened((key, value))) >= len(self._columns):
            return False
        return any(plain_scalar(cell) is None for cell in cells)


@functools.lru_cache
def _table_layout(of_key: Layout, of_value: Layout) -> Layout:
    """Names depend on the value's width too, so it counts as though a cell followed it."""
    return nested([of_key, of_value, 1])


class ShapeFinder:
    """A map that emits only the shape and spread of what it saw, under its output's name."""

    def __init__(
        self, *, output: str, columns: tuple[str, ...], with_kinds: bool, layout: Layout = 0
    ) -> None:
        self._output, self._with_kinds, self._survey = output, with_kinds, Survey(layout)
        self._namer = Namer(columns, self._survey)
        self._shape: Shape = {}
        self._latest: Shape = {}

    def __call__(self, key: Any, value: Any) -> Any:
        if (row := self._namer.named_cells(key, value)) is None:
            return
        shape = converted(kind_of, row) if self._with_kinds else dict.fromkeys(row)
        if shape != self._latest:
            widen(self._shape, shape)
            self._latest = shape

    def close(self) -> Iterator[tuple[str, Shape | Spread]]:
        yield self._output, self._shape
        yield self._output, self._survey.spread


def widen(shape: Shape, other: Shape) -> None:
    for name, kind in other.items():
        shape[encodable(name)] = common_kind(shape.get(name), kind, name)
    if len(shape) > LIMITS.columns:
        raise PluginError(
            f"the output would have over {LIMITS.columns:,} columns, one for each key of its "
            "dicts. Write jsonl or tsv, or put the dict in a tuple to keep it in one column"
        )
