from collections.abc import Iterator
from typing import Any

from cartwheel import JsonLines, Sum

Input = JsonLines()


def Map(source: str, order: dict[str, Any], *, by: str) -> Iterator[tuple[str, float]]:
    yield order[by], order["amount"]


Reduce = Sum
