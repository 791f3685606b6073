from collections.abc import Iterator, Sequence

from cartwheel import Data, Files


def parse(source: str, line: str) -> Iterator[tuple[int, str]]:
    user, rest = line.split("\t")
    yield int(user), rest


def matched(
    user: int, orders: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[int, tuple[str, str]]]:
    for name in names:
        for order in orders:
            yield user, (order, name)


def Flow(orders: Files, users: Files) -> Data:
    return orders.read().map(parse).join(users.read().map(parse), reduce=matched)
