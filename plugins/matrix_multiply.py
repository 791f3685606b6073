# /// script
# dependencies = ["numpy>=2"]
# ///
"""Multiply matrix **a** by matrix **b**.

Save each from a spreadsheet as CSV, or write a text file with one row on each line:

    1,2,3
    4,5,6

Matrix **a** must have as many columns as **b** has rows. The result is a grid too.
Titles, and the names of rows and columns, are left out.

A large matrix that is mostly zeros can list its cells instead, with `row column value` on each
line. Cells that are left out are 0, and the result is such a list.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from matrix_files import Cell, Layout, are_grids, check_grids
from numpy.typing import NDArray

from cartwheel import Data, Files, Sum

Block = NDArray[np.float64]
Position = tuple[int, int]


def Flow(
    a: Files,
    b: Files,
    *,
    layout: Annotated[
        Literal["find out", "grid", "row column value"], "How the files hold their numbers"
    ] = "find out",
    decimal: Annotated[
        Literal["find out", "point", "comma"], "Whether a half is 0.5 or 0,5"
    ] = "find out",
    all_numbers: Annotated[
        bool, "Whether numbers that look like labels or totals are part of the matrix"
    ] = False,
    block: Annotated[int, "The side of the squares that are multiplied at a time"] = 128,
) -> Data:
    if block < 1:
        raise ValueError(f"“Block” must be 1 or more, not {block}.")
    mark = {"point": ".", "comma": ","}.get(decimal)
    left, right = Layout("a", a, mark), Layout("b", b, mark)
    if layout == "row column value" or (layout == "find out" and not are_grids(left, right)):
        return product_of_lists(listed_cells(a, left), listed_cells(b, right), block)

    check_grids(left, right)
    left_cells, (height, inner) = grid_cells(a, left, all_numbers)
    right_cells, (other_inner, width) = grid_cells(b, right, all_numbers)
    if inner != other_inner:
        raise ValueError(
            f"A {height}\xd7{inner} matrix cannot be multiplied by a {other_inner}\xd7{width} one. "
            f"Matrix b needs as many rows as a has columns, which is {inner}."
        )
    size = min(block, max(height, inner, width))
    return product_of_grids(left_cells, right_cells, size, (height, width))


def listed_cells(files: Files, layout: Layout) -> Data:
    return files.read().map(lambda _, line: [((), cell) for cell in layout.listed_cells(line)])


def grid_cells(files: Files, layout: Layout, all_numbers: bool) -> tuple[Data, Position]:
    """Return a grid's cells and its shape. Only a task that sees all lines can number its rows."""
    rows = files.read().reduce(
        lambda source, lines: (
            ((source, at), row.tolist())
            for at, row in enumerate(layout.grid(source, lines, all_numbers))
        )
    )
    widths = rows.map(lambda place, row: [((place[0], len(row)), 1)]).reduce(Sum).collect()
    if len(widths) != 1:
        raise ValueError(f"A grid must be in one file, and {layout.name} has {len(widths)}.")
    (((_, width), height),) = widths
    cells = rows.map(lambda place, row: [((), (place[1], *cell)) for cell in enumerate(row)])
    return cells, (height, width)


def product(a: Data, b: Data, size: int) -> Data:
    """Return each block of the product, under its position among the blocks."""

    def blocks(strip: Sequence[Cell], axis: int) -> dict[int, Block]:
        """Key a strip's blocks by their number along `axis`. Those at an edge are padded."""
        found: defaultdict[int, Block] = defaultdict(lambda: np.zeros((size, size)))
        for row, column, value in strip:
            found[(row, column)[axis] // size][row % size, column % size] += value
        return found

    def multiply(
        inner: int, left: Sequence[Cell], right: Sequence[Cell]
    ) -> Iterator[tuple[Position, Block]]:
        rows, columns = blocks(left, axis=0), blocks(right, axis=1)
        yield from (((i, j), rows[i] @ columns[j]) for i in rows for j in columns)

    left = a.map(lambda _, cell: [(cell[1] // size, cell)])
    right = b.map(lambda _, cell: [(cell[0] // size, cell)])
    return left.join(right, reduce=multiply).reduce(Sum)


def product_of_lists(a: Data, b: Data, size: int) -> Data:
    def cells(at: Position, total: Block) -> Iterator[tuple[Position, float]]:
        for row, column in np.argwhere(total):
            yield (at[0] * size + row, at[1] * size + column), float(total[row, column])

    return product(a, b, size).map(cells).columns("row", "column", "value")


def product_of_grids(a: Data, b: Data, size: int, shape: Position) -> Data:
    height, width = shape

    def rows(strip: int, blocks: Sequence[Block]) -> Iterator[tuple[tuple[()], Any]]:
        for row in np.hstack(list(blocks))[: height - strip * size, :width]:
            yield (), tuple(map(as_in_a_spreadsheet, row))

    strips = product(a, b, size).map(lambda at, total: [(at[0], total)])
    return strips.reduce(rows).columns(*(f"column {number + 1}" for number in range(width)))


def as_in_a_spreadsheet(value: float) -> float:
    """Keep 15 digits, so that 3 times 0.1 is 0.3, and write 58.0 as 58."""
    if value.is_integer() and abs(value) < 2**53:
        return int(value)
    return float(f"{value:.15g}")
