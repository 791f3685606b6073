# /// script
# dependencies = ["numpy>=2"]
# ///
"""Multiply two matrices by blocks. A line is `row column value`; cells left out are 0."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from cartwheel import Data, Files, Sum

Cell = tuple[int, int, float]
Block = NDArray[np.float64]


def cells(line: str) -> list[Cell]:
    return [(int(r), int(c), float(value)) for r, c, value in filter(None, [line.split()])]


def blocks(some: Sequence[Cell], size: int, axis: int) -> dict[int, Block]:
    """One strip of a matrix, by each block's number along `axis`. Edge blocks are padded."""
    found: defaultdict[int, Block] = defaultdict(lambda: np.zeros((size, size)))
    for row, column, value in some:
        found[(row, column)[axis] // size][row % size, column % size] += value
    return found


def Flow(a: Files, b: Files, *, block: Annotated[int, "The side of a block"] = 128) -> Data:
    def multiply(
        inner: int, left: Sequence[Cell], right: Sequence[Cell]
    ) -> Iterator[tuple[tuple[int, int], Block]]:
        rows, columns = blocks(left, block, axis=0), blocks(right, block, axis=1)
        yield from (((i, j), rows[i] @ columns[j]) for i in rows for j in columns)

    def spread(at: tuple[int, int], total: Block) -> Iterator[tuple[tuple[int, int], float]]:
        for row, column in np.argwhere(total):
            yield (at[0] * block + row, at[1] * block + column), float(total[row, column])

    left = a.read().map(lambda _, line: [(cell[1] // block, cell) for cell in cells(line)])
    right = b.read().map(lambda _, line: [(cell[0] // block, cell) for cell in cells(line)])
    return (
        left.join(right, reduce=multiply).reduce(Sum).map(spread).columns("row", "column", "value")
    )
