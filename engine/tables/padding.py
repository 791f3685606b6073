"""Keeps the cells of rows in their columns when their tuples differ in length."""

from itertools import repeat, zip_longest
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.model.execution.layout import Layout, Spread, nested, parts_of, width_of
from cartwheel.model.limits import LIMITS


def layout_of(item: Any, depth: int = 0) -> Layout:
    if not isinstance(item, tuple):
        return 1
    if not any(map(isinstance, item, repeat(tuple))):
        return len(item)
    if depth > LIMITS.key_depth:
        raise PluginError(f"a row may nest at most {LIMITS.key_depth} tuples deep. Emit a list")
    return nested([layout_of(part, depth + 1) for part in item])


def padded(item: Any, layout: Layout) -> list[Any]:
    """Return its cells, with None in the columns that it has nothing for, up to its last cell."""
    if not isinstance(item, tuple):
        return [item]
    cells: list[Any] = []
    start = 0
    for part, place in zip(item, parts_of(layout), strict=False):
        if own := padded(part, place):
            cells += [None] * (start - len(cells)) + own
        start += width_of(place)
    return cells


def fills(item: Any, layout: Layout) -> bool:
    """Whether it has a cell for each column. None stands for any number of them."""
    if not isinstance(item, tuple):
        return layout == 1 or plain_scalar(item) is None
    if not item:
        return layout == 0
    return all(
        fills(part, place or 0) for part, place in zip_longest(item, parts_of(layout), fillvalue=())
    )


class LayoutTracker:
    """Tracks the layouts of a task's rows. `known` is the one that they are padded to, or 0."""

    def __init__(self, known: Layout) -> None:
        self.known = known
        self.spread = Spread(known)
        self._latest: Layout = 0

    def note(self, layout: Layout) -> None:
        if layout != self._latest:
            self._latest = layout
            self.spread = self.spread.with_row(layout)
            if self.known:
                self.spread = Spread(self.spread.widest, self.spread.widest != self.known)

    def ask_for_padding(self) -> None:
        self.spread = Spread(self.spread.widest, is_shifted=True)
