# /// script
# dependencies = ["numpy>=2"]
# ///
"""The median and the quartiles of each column in files of numbers, with spaces between them."""

from collections.abc import Iterator, Sequence

import numpy as np


def Map(source: str, line: str) -> Iterator[tuple[int, float]]:
    yield from enumerate(map(float, line.split()), start=1)


def Reduce(column: int, numbers: Sequence[float]) -> tuple[float, ...]:
    return tuple(np.percentile(np.fromiter(numbers, float, len(numbers)), [25, 50, 75]))
