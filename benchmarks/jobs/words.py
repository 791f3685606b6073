from collections.abc import Iterator

from cartwheel import Sum


def Map(source: str, line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


Reduce = Sum
