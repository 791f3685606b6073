"""How tuples spread over columns, so that each place in them has one column in every row.

A layout is a number of single cells, or a tuple of layouts. `(20, None)` has the layout 2, and
`(10, (30, 94110))` has (1, 2), which is also the widest of the two: the one with room for both.
"""

from collections.abc import Iterable
from itertools import starmap, zip_longest
from typing import TypeAlias

from cartwheel.model.wire import stored_message

Layout: TypeAlias = "int | tuple[Layout, ...]"


@stored_message("Spread")
class Spread:
    """The widest layout among some rows, and whether any of them lacks padding to follow it."""

    widest: Layout = 0
    is_shifted: bool = False

    def follows(self, widest: Layout) -> bool:
        """Whether these rows already have their cells in the columns of that layout."""
        return not self.is_shifted and _lines_up(self.widest, widest)

    def with_row(self, layout: Layout) -> "Spread":
        """Add a row. Unless it widens the layout, this takes time only for the row's own cells."""
        if not _fits(layout, self.widest):
            return joined([self, Spread(layout)])
        return Spread(self.widest, self.is_shifted or not _lines_up(layout, self.widest))


def joined(spreads: Iterable[Spread]) -> Spread:
    distinct = set(spreads)
    widest: Layout = 0
    for spread in distinct:
        widest = _wider(widest, spread.widest)
    return Spread(widest, not all(spread.follows(widest) for spread in distinct))


def nested(layouts: Iterable[Layout]) -> Layout:
    """Return the layout of a tuple of these, in its one canonical form."""
    parts = list(layouts)
    while parts and parts[-1] == 0:
        parts.pop()
    return len(parts) if parts.count(1) == len(parts) else tuple(parts)


def parts_of(layout: Layout) -> tuple[Layout, ...]:
    return (1,) * layout if isinstance(layout, int) else layout


def width_of(layout: Layout) -> int:
    return layout if isinstance(layout, int) else sum(map(width_of, layout))


def _wider(one: Layout, other: Layout) -> Layout:
    if isinstance(one, int) and isinstance(other, int):
        return max(one, other)
    return nested(starmap(_wider, zip_longest(parts_of(one), parts_of(other), fillvalue=0)))


def _fits(layout: Layout, widest: Layout) -> bool:
    if isinstance(layout, int) and isinstance(widest, int):
        return layout <= widest
    parts, places = parts_of(layout), parts_of(widest)
    return len(parts) <= len(places) and all(map(_fits, parts, places))


def _lines_up(layout: Layout, widest: Layout) -> bool:
    """Whether a row's cells are in their columns without padding. It may still end early."""
    if layout == widest or (isinstance(layout, int) and isinstance(widest, int)):
        return True
    both = list(zip(parts_of(layout), parts_of(widest), strict=False))
    is_as_wide = all(width_of(part) == width_of(place) for part, place in both[:-1])
    return is_as_wide and all(_lines_up(part, place) for part, place in both)
