"""Sort lines. The shuffle does it: keys reach Reduce in order, across all parts."""

from collections.abc import Iterator, Sequence

from cartwheel import Sum


def Map(source: str, line: str) -> Iterator[tuple[str, int]]:
    yield line, 1


def Reduce(line: str, counts: Sequence[int]) -> Iterator[tuple[tuple[()], str]]:
    for _ in range(sum(counts)):
        yield (), line


Combine = Sum
