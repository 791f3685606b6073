from collections.abc import Iterator

from cartwheel import Sum


def Map(source: str, line: str) -> Iterator[tuple[tuple[str, str], int]]:
    words = line.split()
    for first in words:
        for second in words:
            if first != second:
                yield (first, second), 1


Reduce = Sum
