"""Each line has a key, and the milliseconds that it takes to reduce."""

import time
from collections.abc import Sequence


def Map(source: str, line: str) -> list[tuple[int, int]]:
    number, milliseconds = map(int, line.split())
    return [(number, milliseconds)]


def Reduce(number: int, milliseconds: Sequence[int]) -> int:
    time.sleep(sum(milliseconds) / 1000)
    return sum(milliseconds)
