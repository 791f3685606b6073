from collections.abc import Iterator, Sequence


def Map(source: str, line: str) -> Iterator[tuple[str, int]]:
    length = len(line)
    for word in line.split():
        yield word, length


def Reduce(word: str, lengths: Sequence[int]) -> int:
    return len(set(lengths))
