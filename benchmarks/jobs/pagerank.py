from collections.abc import Iterator, Sequence

from cartwheel import Data, Files, Sum

ROUNDS = 10


def parse(source: str, line: str) -> Iterator[tuple[int, int]]:
    start, end = line.split()
    yield int(start), int(end)


def shares(targets: list[int], rank: float) -> Iterator[tuple[int, float]]:
    share = rank / len(targets)
    for target in targets:
        yield target, share


def damped(total: float) -> float:
    return 0.15 + 0.85 * total


def matched(
    page: int, links: Sequence[list[int]], ranks: Sequence[float]
) -> Iterator[tuple[int, float]]:
    for rank in ranks:
        for targets in links:
            yield from shares(targets, rank)


def Flow(edges: Files) -> Data:
    links = edges.read().map(parse).reduce(lambda page, targets: list(targets))
    ranks = links.map(lambda page, _: [(page, 1.0)])
    for _ in range(ROUNDS):
        totals = links.join(ranks, reduce=matched).reduce(Sum)
        ranks = totals.map(lambda page, total: [(page, damped(total))])
    return ranks.map(lambda page, rank: [(page, f"{rank:.6f}")])
