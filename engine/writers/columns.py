"""A pair as named cells, and the columns that all of an output's pairs have between them."""

import functools
from collections.abc import Iterator
from typing import Any

from cartwheel.engine.blame import PluginError, brief
from cartwheel.engine.kernel.cells import cell_text
from cartwheel.engine.writers.kinds import Kind, common_kind, kind_of, plain
from cartwheel.model.limits import LIMITS

# Each column, in the order that they first appear. Only Parquet needs their kinds.
Shape = dict[str, Kind]


def named_cells(key: Any, value: Any, columns: tuple[str, ...]) -> dict[str, Any]:
    is_dict = isinstance(value, dict)
    keys, values = _spread(key), () if is_dict else _spread(value)
    row = dict(zip(_names(len(keys), len(values), is_dict, columns), keys + values, strict=False))
    if not is_dict:
        return row
    own = value if all(type(n) is str for n in value) else {cell_text(n): value[n] for n in value}
    if len(own) < len(value) or not row.keys().isdisjoint(own):
        names = [*row, *map(cell_text, value)]
        raise PluginError(
            f"two columns would be named {next(n for n in names if names.count(n) > 1)!r}. "
            "Rename one, or emit the key () to write only the dict"
        )
    return row | dict.fromkeys(columns[len(keys) :]) | own


def _spread(item: Any) -> tuple[Any, ...]:
    if not isinstance(item, tuple):
        return (item,)
    return tuple(cell for part in item for cell in _spread(part))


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


class ShapeFinder:
    """A map that emits only the shape of what it saw, under its output's name."""

    def __init__(self, *, output: str, columns: tuple[str, ...], with_kinds: bool) -> None:
        self._output, self._columns, self._with_kinds = output, columns, with_kinds
        self._shape: Shape = {}
        self._latest: Shape = {}

    def __call__(self, key: Any, value: Any) -> None:
        row = named_cells(key, value, self._columns)
        if self._with_kinds:
            shape = {name: kind_of(plain(cell)) for name, cell in row.items()}
        else:
            shape = dict.fromkeys(row)
        if shape != self._latest:
            widen(self._shape, shape)
            self._latest = shape

    def close(self) -> Iterator[tuple[str, Shape]]:
        yield self._output, self._shape


def widen(shape: Shape, other: Shape) -> None:
    for name, kind in other.items():
        shape[name] = common_kind(shape.get(name), kind, name)
    if len(shape) > LIMITS.columns:
        raise PluginError(
            f"the output would have over {LIMITS.columns:,} columns, one for each key of its "
            "dicts. Write jsonl or tsv, or put the dict in a tuple to keep it in one column"
        )
