"""Who reaches whom in two hops, and by how many ways. A line is a link: `from to`."""

from collections.abc import Iterator

from cartwheel import Count, Data, Files


def link(source: str, line: str) -> Iterator[tuple[str, str]]:
    if line.strip():
        start, end = line.split()
        yield start, end


def Flow(links: Files) -> Data:
    outgoing = links.read().map(link)
    incoming = outgoing.map(lambda start, end: [(end, start)])
    paths = incoming.join(outgoing).filter(lambda middle, ends: ends[0] != ends[1])
    return paths.map(lambda middle, ends: [(ends, middle)]).reduce(Count)
