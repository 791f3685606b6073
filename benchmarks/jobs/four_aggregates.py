from collections.abc import Iterator
from typing import Any

from cartwheel import Aggregate, Count, JsonLines, Mean, Sum

Input = JsonLines()


def Map(source: str, order: dict[str, Any], *, by: str) -> Iterator[tuple[str, dict[str, Any]]]:
    yield order[by], order


Reduce = Aggregate(
    orders=Count, items=("items", Sum), revenue=("amount", Sum), minutes=("minutes", Mean)
)
