from collections.abc import Iterator, Sequence


def Map(source: str, line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def Reduce(word: str, counts: Sequence[int]) -> int:
    return sum(counts)
