"""Count words, as simply as it can be done: every pair is shuffled."""

from collections.abc import Iterator, Sequence


def Map(source: str, line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def Reduce(word: str, ones: Sequence[int]) -> int:
    return len(ones)
