"""Names the columns that a pair's cells go into.

A record's field has its own name. Any other cell has a place in the pair's tuples, and its name can
depend on how wide the tuples of all the output's rows are.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.cells import is_record
from cartwheel.engine.kernel.named_tuples import fields_of
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.engine.kernel.text_cells import flattened
from cartwheel.engine.tables.padding import fills, layout_of
from cartwheel.model.execution.layout import Layout, nested, parts_of, width_of

# A cell's path through the tuples of (key, value), and the name that a named tuple gives it, if any
Place = tuple[tuple[int, ...], str]
ColumnId = str | Place

_STEMS = ("key", "value")


def pair_layout(key: Any, value: Any) -> Layout:
    """Return a pair's layout as though a cell followed it, since names depend on all its width."""
    return nested([layout_of(key, 1), layout_of(value, 1), 1])


def places_of(key: Any, value: Any) -> list[Place]:
    """Return the place of each cell that is no record's field."""
    places = [*_places(key, (0,), ""), *(() if is_record(value) else _places(value, (1,), ""))]
    labels = Counter(label for _, label in places)
    return [(path, label if labels[label] == 1 else "") for path, label in places]


def _places(item: Any, path: tuple[int, ...], label: str) -> Iterator[Place]:
    if not isinstance(item, tuple):
        yield path, label
        return
    fields = fields_of(type(item))
    for number, part in enumerate(item):
        own = fields[number] if fields else str(number + 1) if label else ""
        yield from _places(part, (*path, number), f"{label}_{own}" if label else own)


def default_names(stem: str, width: int) -> list[str]:
    """Name the columns that a key or a value spreads over, if nothing else does."""
    return [stem] if width == 1 else [f"{stem}_{number + 1}" for number in range(width)]


def column_names(
    ids: Iterable[ColumnId], layout: Layout, columns: tuple[str, ...]
) -> dict[str, list[ColumnId]]:
    """Return the columns in order, each with the places and fields that go into it."""
    ids = list(ids)
    names: dict[str, list[ColumnId]] = {name: [] for name in columns}
    widths = [width_of(side) for side in parts_of(layout)] or [0]
    has_labels = any(not isinstance(id, str) and id[1] for id in ids)
    numbered = [0, 0]
    if ids and not (columns or has_labels) and (isinstance(ids[0], str) or ids[0][0][0]):
        # The first row has the key (), and the columns of other rows' keys still come first.
        names = {name: [] for name in default_names("key", widths[0])}
    for id in ids:
        if isinstance(id, str):
            names.setdefault(id, []).append(id)
            continue
        path, name = id
        side = path[0]
        column = _column_at(path, layout)
        if columns:
            name = columns[column]
        elif not name and (len(path) == 1 or widths[side] == 1):
            name = _STEMS[side]
        elif not name:
            number = column + 1 - side * widths[0]
            name = f"{_STEMS[side]}_{number}"
            # The columns that a short tuple leaves empty are there too, in their order.
            while not has_labels and numbered[side] < (number if side else widths[0]):
                numbered[side] += 1
                names.setdefault(f"{_STEMS[side]}_{numbered[side]}", [])
        names.setdefault(name, []).append(id)
    return names


def _column_at(path: tuple[int, ...], layout: Layout) -> int:
    column = 0
    for step in path:
        if isinstance(layout, int):
            column, layout = column + step, 1
        else:
            column, layout = column + sum(map(width_of, layout[:step])), layout[step]
    return column


def may_need_padding(key: Any, value: Any, columns: tuple[str, ...]) -> bool:
    """Return whether it has too few cells for the names, but a None that may stand for a tuple."""
    if is_record(value):
        return False
    cells = flattened((key, value))
    return len(cells) < len(columns) and any(plain_scalar(cell) is None for cell in cells)


def check_width(key: Any, value: Any, layout: Layout, columns: tuple[str, ...]) -> None:
    """Refuse a pair that does not have a cell for each of the names that the job gave."""
    of_key, of_value, _ = parts_of(layout)
    spreads_by_name = is_record(value)
    if not (fills(key, of_key) and (spreads_by_name or fills(value, of_value))):
        raise PluginError(
            f"the columns are named {brief(list(columns))}, but {brief((key, value))} has a "
            "shorter tuple than other pairs have. Give them all the same lengths, or put None in "
            "place of a whole tuple"
        )
    keys, values = width_of(of_key), 0 if spreads_by_name else width_of(of_value)
    if len(columns) < keys + values or (len(columns) > keys + values and not spreads_by_name):
        raise PluginError(
            f"the columns are named {brief(list(columns))}, but a pair spreads over "
            f"{keys + values}: {keys} of its key and {values} of its value. Give each one name, "
            "or emit a list to fill one column"
        )
