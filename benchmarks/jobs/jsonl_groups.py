from collections.abc import Iterator
from typing import Any

from cartwheel import JsonLines, Sum

Input = JsonLines()


def Map(source: str, order: dict[str, Any]) -> Iterator[tuple[str, int]]:
    yield order["city"], int(order["cents"])


Reduce = Sum
