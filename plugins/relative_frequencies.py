"""The share of a word's followers that each one has, by order inversion.

None sorts before any word, and Partition keeps a word's pairs together. So its total arrives first.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from cartwheel import Sum

Pair = tuple[str, str | None]


def Map(source: str, line: str) -> Iterator[tuple[Pair, int]]:
    for word, follower in pairwise(line.split()):
        yield (word, None), 1
        yield (word, follower), 1


def Partition(pair: Pair) -> str:
    return pair[0]


class Reduce:
    def __call__(self, pair: Pair, counts: Sequence[int]) -> float | None:
        if pair[1] is None:
            self.total = sum(counts)
            return None
        return sum(counts) / self.total


Combine = Sum
