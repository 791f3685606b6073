"""PageRank, until it converges. A line is a link: `from to`."""

from collections.abc import Iterator, Sequence
from functools import partial

from cartwheel import Count, Data, Files, Sum, count

Links = Sequence[list[str]]


def link(source: str, line: str) -> Iterator[tuple[str, str | None]]:
    if line.strip():
        start, end = line.split()
        yield start, end
        yield end, None  # so that a page with no links of its own is known too


def shares(page: str, links: Links, ranks: Sequence[float]) -> Iterator[tuple[str | None, float]]:
    """A page with no links gives its rank to None, which stands for everyone."""
    (targets,), (rank,) = links, ranks
    yield from ((target, rank / len(targets)) for target in targets) if targets else [(None, rank)]


def step(
    page: str | None, old: Sequence[float], given: Sequence[float], *, base: float, damping: float
) -> tuple[float, float] | None:
    new = base + damping * sum(given)
    return (new, abs(new - old[0])) if old else None


def Flow(
    graph: Files, *, damping: float = 0.85, tolerance: float = 1e-6, rounds: int = 100
) -> Data:
    links = graph.read().map(link).reduce(lambda _, ends: sorted(set(ends) - {None}))
    pages = dict(links.map(lambda *_: [((), None)]).reduce(Count).collect()).get((), 1)
    ranks = links.map(lambda page, _: [(page, 1 / pages)])
    for _ in range(rounds):
        count("rounds")
        given = links.join(ranks, reduce=shares).reduce(Sum)
        first = dict(given.collect(limit=1))  # None is the least key
        base = (1 - damping + damping * first.get(None, 0)) / pages
        stepped = ranks.join(given, reduce=partial(step, base=base, damping=damping))
        ranks = stepped.map(lambda page, result: [(page, result[0])])
        moved = stepped.map(lambda page, result: [((), result[1])]).reduce(Sum).collect()
        if dict(moved).get((), 0) < tolerance:
            break
    return ranks.columns("page", "rank")
