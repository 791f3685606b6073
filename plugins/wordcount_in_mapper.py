"""Count words inside each map task, and emit the counts when it closes."""

from collections import Counter
from collections.abc import Iterator

from cartwheel import Sum


class Map:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def __call__(self, source: str, line: str) -> None:
        self.counts.update(line.split())

    def close(self) -> Iterator[tuple[str, int]]:
        yield from self.counts.items()


Reduce = Sum
