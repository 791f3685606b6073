"""Who reaches whom in two hops, and by how many ways. A line is a link: `from to`."""

from collections.abc import Iterator, Sequence

from cartwheel import Data, Files, Sum


def link(source: str, line: str) -> Iterator[tuple[str, str]]:
    if line.strip():
        start, end = line.split()
        yield start, end


def through(
    middle: str, starts: Sequence[str], ends: Sequence[str]
) -> Iterator[tuple[tuple[str, str], int]]:
    for start in starts:
        yield from (((start, end), 1) for end in ends if end != start)


def Flow(links: Files) -> Data:
    outgoing = links.read().map(link)
    incoming = outgoing.map(lambda start, end: [(end, start)])
    return incoming.join(outgoing, reduce=through).reduce(Sum)
