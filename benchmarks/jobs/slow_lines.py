"""Each line has a number, and the milliseconds that it takes to map."""

import time


def Map(source: str, line: str) -> list[tuple[int, int]]:
    number, milliseconds = map(int, line.split())
    time.sleep(milliseconds / 1000)
    return [(number, milliseconds)]


Reduce = None
