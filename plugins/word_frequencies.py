"""How many different words occur once, twice, and so on: a flow of two shuffles."""

from collections.abc import Iterator

from cartwheel import Count, Data, Files, Sum


def words(source: str, line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def by_frequency(word: str, frequency: int) -> Iterator[tuple[int, str]]:
    yield frequency, word


def Flow(text: Files) -> Data:
    return text.read().map(words).reduce(Sum).map(by_frequency).reduce(Count)
