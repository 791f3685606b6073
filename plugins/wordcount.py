"""Count words."""

from collections.abc import Iterator

from cartwheel import Sum


def Map(source: str, line: str, *, min_length: int = 1) -> Iterator[tuple[str, int]]:
    for word in line.split():
        if len(word) >= min_length:
            yield word, 1


Reduce = Sum
