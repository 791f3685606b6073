"""The most-drawn lottery numbers. A line ends with a draw, such as 8,12,31,39,43,45."""

from collections.abc import Iterator
from typing import Annotated

from cartwheel import Data, Files, Sum, Top


def drawn(source: str, line: str) -> Iterator[tuple[int, int]]:
    for draw in line.split()[-1:]:
        yield from ((int(number), 1) for number in draw.split(","))


def Flow(results: Files, *, top: Annotated[int, "How many numbers to list"] = 6) -> Data:
    counts = results.read().map(drawn).reduce(Sum)
    together = counts.map(lambda number, times: [((), (number, times))])
    best = together.reduce(Top(top, key=lambda entry: entry[1]))
    return best.map(lambda _, entries: entries).columns("number", "times")
