"""For each word, the files that have it."""

from collections.abc import Iterator, Sequence


def Map(source: str, line: str) -> Iterator[tuple[str, str]]:
    for word in line.lower().split():
        yield word, source


def Reduce(word: str, sources: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(sources))
