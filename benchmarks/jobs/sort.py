from collections.abc import Iterator, Sequence


def Map(source: str, line: str) -> Iterator[tuple[str, str]]:
    yield line[:10], line[10:]


def Reduce(key: str, rests: Sequence[str]) -> Iterator[tuple[str, str]]:
    for rest in rests:
        yield key, rest
