from collections.abc import Iterator
from typing import Any

from cartwheel import JsonLines, Sum

Input = JsonLines()


def Map(source: str, request: dict[str, Any]) -> Iterator[tuple[str, int]]:
    yield request["path"], request["bytes"]


Reduce = Sum
