"""How often one word follows another, with each pair as a key."""

from collections.abc import Iterator
from itertools import pairwise

from cartwheel import Sum


def Map(source: str, line: str) -> Iterator[tuple[tuple[str, str], int]]:
    for pair in pairwise(line.split()):
        yield pair, 1


Reduce = Sum
