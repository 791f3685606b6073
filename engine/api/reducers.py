"""The built-in reducers. A job runs them in the kernel, on both sides of the shuffle.

Each can also be called as `reducer(key, values)`, with the same result.
"""

import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import sums
from cartwheel.engine.kernel.grouping import Fold
from cartwheel.engine.kernel.keys import encode_key


@dataclass(frozen=True, repr=False)
class BuiltinReducer:
    fold: Fold
    keep: int = 1
    rank: Callable[[Any], Any] | None = None

    def __call__(self, key: object, values: Iterable[Any]) -> Any:
        match self.fold:
            case Fold.COUNT:
                return sum(1 for _ in values)
            case Fold.SUM:
                return sums.finish(map(sums.summand, values))
            case Fold.MEAN:
                numbers = [sums.summand(value) for value in values]
                return sums.finish(numbers, len(numbers))
            case Fold.MIN:
                return min(values, key=encode_key)
            case Fold.MAX:
                return max(values, key=encode_key)
        rank = self.rank or (lambda value: value)
        return heapq.nlargest(self.keep, values, key=lambda value: encode_key(rank(value)))

    def __repr__(self) -> str:
        return self.fold.name.title()


Sum = BuiltinReducer(Fold.SUM)
"""The values' total. Floats are added exactly and rounded once."""
Count = BuiltinReducer(Fold.COUNT)
"""How many values there are."""
Mean = BuiltinReducer(Fold.MEAN)
"""The values' exact total over their number, rounded once."""
Min = BuiltinReducer(Fold.MIN)
"""The least value in key order; of equals, the first."""
Max = BuiltinReducer(Fold.MAX)
"""The greatest value in key order; of equals, the first."""


def Top(n: int, key: Callable[[Any], Any] | None = None) -> BuiltinReducer:
    """A list of the `n` greatest values, greatest first, and equals in input order."""
    if not isinstance(n, int) or not 1 <= n < 1 << 63:
        raise PluginError(f"Top needs a whole number from 1 up, as in Top(10), not {n!r}")
    return BuiltinReducer(Fold.TOP, n, key)
