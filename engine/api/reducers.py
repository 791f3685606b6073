"""The built-in reducers.

To add one, subclass `Aggregator` here and name it in cartwheel/__init__.py. One with arguments is a
frozen dataclass. One without is an instance of a private class of the same name, as Sum is of _Sum.
Only those that the native kernel implements in C set `fold`.
"""

import heapq
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from operator import itemgetter
from typing import Any

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel import keys, quantiles, sums
from cartwheel.engine.kernel.grouping import Aggregator, Fold, Ranked, Tally

_rank = itemgetter(0)


class _Count(Aggregator):
    fold = Fold.COUNT

    def create(self, value: Any) -> None:
        return None

    def merge(self, states: Iterable[Any]) -> list[Any]:
        return []

    def finish(self, states: Iterable[Any], count: int) -> int:
        return count

    def finish_empty(self) -> int:
        return 0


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

    def finish_empty(self) -> list[Any]:
        return []


class _Tallying(Aggregator):
    """In a job, the shuffle merges its tallies. Only a direct call holds them all in memory."""

    def merge(self, states: Iterable[Tally]) -> list[Tally]:
        tallies: dict[bytes, Tally] = {}
        for value, times in states:
            key = keys.encode_plain(value)
            first, earlier_times = tallies.get(key, (value, 0))
            tallies[key] = first, earlier_times + times
        return [tallies[key] for key in sorted(tallies)]

    def finish(self, states: Iterable[Tally], count: int) -> Any:
        return self.finish_tallies(self.merge(states), count) if count else self.finish_empty()


class _CountDistinct(_Tallying):
    fold = Fold.DISTINCT

    def create(self, value: Any) -> Tally:
        return keys.plain_key(value), 1

    def finish_tallies(self, tallies: Sequence[Tally], count: int) -> int:
        return len(tallies)

    def finish_empty(self) -> int:
        return 0


@dataclass(frozen=True, repr=False)
class Quantile(_Tallying):
    """Gives the value that a share `q` of the values lie below, as `numpy.quantile` does."""

    fold = Fold.QUANTILE
    usage = "a number from 0 to 1, as in Quantile(0.95)"

    q: float

    def __post_init__(self) -> None:
        is_number = isinstance(self.q, Real | Decimal) and not isinstance(self.q, bool)
        if not (is_number and self.q == self.q and 0 <= self.q <= 1):
            raise PluginError(f"Quantile needs {self.usage}, not {brief(self.q)}")
        object.__setattr__(self, "q", float(self.q))

    def create(self, value: Any) -> Tally:
        return quantiles.measure(value), 1

    def finish_tallies(self, tallies: Sequence[Tally], count: int) -> Any:
        return quantiles.quantile(self.q, tallies, count)


Count = _Count()
"""Gives the number of values."""
CountDistinct = _CountDistinct()
"""Gives the number of different values. They are told apart as keys are."""
Sum = _Sum()
"""Gives the values' total. Decimals are added exactly; so are floats, which are rounded once."""
Mean = _Mean()
"""Gives the values' exact total over their number, rounded once."""
Min = _Min()
"""Gives the least value in key order; of equals, the first."""
Max = _Max()
"""Gives the greatest value in key order; of equals, the first."""
