"""The built-in reducers.

To add one, subclass `Aggregator` here and name it in cartwheel/__init__.py. One with arguments is a
frozen dataclass. One without is an instance of a private class of the same name, as Sum is of _Sum.
Only those that the native kernel implements in C set `fold`.
"""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import keys, sums
from cartwheel.engine.kernel.grouping import Aggregator, Fold, Ranked

_rank = itemgetter(0)


class _Count(Aggregator):
    fold = Fold.COUNT

    def create(self, value: Any) -> None:
        return None

    def merge(self, states: Iterable[Any]) -> list[Any]:
        return []

    def finish(self, states: Iterable[Any], count: int) -> int:
        return count


class _Sum(Aggregator):
    fold = Fold.SUM
    can_be_combine = True

    def create(self, value: Any) -> Any:
        return sums.summand(value)

    def merge(self, states: Iterable[Any]) -> list[Any]:
        return sums.compact(states)

    def finish(self, states: Iterable[Any], count: int) -> Any:
        return sums.finish(states)


class _Mean(_Sum):
    fold = Fold.MEAN
    can_be_combine = False

    def finish(self, states: Iterable[Any], count: int) -> Any:
        return sums.finish(states, count)


def _ascending(key: Any) -> bytes:
    # END keeps one rank from being a prefix of another, which inverting would not reverse.
    return keys.encode_key(key) + bytes([keys.END])


class _Min(Aggregator):
    fold = Fold.MIN
    can_be_combine = True

    def create(self, value: Any) -> Ranked:
        return _ascending(value), value

    def merge(self, states: Iterable[Ranked]) -> list[Ranked]:
        return [min(states, key=_rank)]

    def finish(self, states: Iterable[Ranked], count: int) -> Any:
        return min(states, key=_rank)[1]


class _Max(_Min):
    fold = Fold.MAX

    def create(self, value: Any) -> Ranked:
        return keys.inverted(_ascending(value)), value


@dataclass(frozen=True, repr=False)
class Top(Aggregator):
    """Gives a list of the `n` greatest values, greatest first, and equals in input order."""

    fold = Fold.TOP
    usage = "a number, as in Top(10)"

    n: int
    key: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.n, int) or not 1 <= self.n < 1 << 63:
            raise PluginError(f"Top needs a whole number from 1 up, as in Top(10), not {self.n!r}")

    def create(self, value: Any) -> Ranked:
        return keys.inverted(_ascending(value if self.key is None else self.key(value))), value

    def merge(self, states: Iterable[Ranked]) -> list[Ranked]:
        return heapq.nsmallest(self.n, states, key=_rank)

    def finish(self, states: Iterable[Ranked], count: int) -> list[Any]:
        return [value for _, value in self.merge(states)]


Count = _Count()
"""Gives the number of values."""
Sum = _Sum()
"""Gives the values' total. Decimals are added exactly; so are floats, which are rounded once."""
Mean = _Mean()
"""Gives the values' exact total over their number, rounded once."""
Min = _Min()
"""Gives the least value in key order; of equals, the first."""
Max = _Max()
"""Gives the greatest value in key order; of equals, the first."""
