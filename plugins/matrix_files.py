"""Reads the two matrices of matrix_multiply.py, as people, spreadsheets and programs save them.

A wrong guess would give a wrong product. So where a file can be read in two ways, this asks.
"""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, takewhile

import numpy as np
from numpy.typing import NDArray

from cartwheel import Files

Cell = tuple[int, int, float]

_HEAD_LINES = 100
_LIST_HEADINGS = (["row", "column", "value"], ["row", "col", "value"])
_LISTED_CELL = re.compile(r"[-+]?\d+\s+[-+]?\d+\s+\S+")
_WORD = re.compile(r"(?!(nan?|n/a|inf|null|true|false)$|#\S|err:)\W*[^\W\d]", re.IGNORECASE)
_TOTAL = re.compile(r"\b(totals?|sum|mean|average)\b", re.IGNORECASE)
# By decimal mark. The other mark, a space or an apostrophe may part the thousands.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Layout:
    """What a matrix's first lines show: any `titles`, and below them the cells of its `rows`."""

    def __init__(self, name: str, files: Files, mark: str | None) -> None:
        filled = files.read().filter(lambda _, line: not _is_blank(line))
        lines = [line for _, line in filled.collect(limit=_HEAD_LINES)]
        self.name = name
        self.separator = _separator_in(lines, mark)
        self.titles = list(takewhile(self._is_title, lines))
        self.rows = [self._split(line) for line in lines[len(self.titles) :]]
        self.heading = self._split(self.titles[-1]) if self.titles else []
        each = (_readings(cell) for row in self.rows for cell in row)
        self.mark = mark or next((min(found) for found in each if len(found) == 1), None)
        self.has_list_heading = [cell.lower() for cell in self.heading] in _LIST_HEADINGS
        self.may_be_list = not self.titles and all(_LISTED_CELL.fullmatch(x.strip()) for x in lines)
        # A spreadsheet that writes a half as 0,5 saves a single column with no separator.
        self.may_be_one_column = (
            not self.mark
            and self.separator == ","
            and any(len(row) == 2 for row in self.rows)
            and all("," in _readings(",".join(row)) for row in self.rows)
        )

    def listed_cells(self, line: str) -> list[Cell]:
        """Read a line of `row column value`."""
        if line in self.titles or _is_blank(line):
            return []
        try:
            row, column, value = line.split() if self.separator.isspace() else self._split(line)
            number = _readings(value)[","] if self.mark == "," else float(value)
            return [(int(row), int(column), number)]
        except (ValueError, KeyError):
            raise ValueError("A line must have a row's number, a column's, and a value.") from None

    def grid(self, source: str, lines: Sequence[str], all_numbers: bool) -> NDArray[np.float64]:
        """Read a whole grid, without its titles, its labels and its empty margins."""
        margin = min(len(list(takewhile(lambda cell: not cell, row))) for row in self.rows)
        top, left = self._labels([row[margin:] for row in self.rows], self.heading[margin:])
        width = max(len(self.rows[0]), margin + left + 1)
        values, label = [], ""
        for line, row in self._numbered_rows(lines, len(self.titles) + top):
            if len(row) > width or any(row[:margin]):
                raise ValueError(f"In {source}, line {line} has more cells than the first row.")
            row.extend([""] * (width - len(row)))
            cells = list(enumerate(row, 1))[margin + left :]
            values.append(np.array([self._value(cell, source, line, at) for at, cell in cells]))
            label = row[margin]
        grid = np.array(values)
        if not all_numbers and (doubt := self._doubt_about(grid, top, left, label)):
            raise ValueError(
                f"In {source}, {doubt}. If so, delete it. If it is part of the matrix, "
                "say yes to “All numbers”."
            )
        return grid

    def _split(self, line: str) -> list[str]:
        """Return a line's cells, without the empty ones at its end."""
        cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        while cells and not cells[-1].strip():
            cells.pop()
        return [cell.strip() for cell in cells]

    def _is_title(self, line: str) -> bool:
        cells = self._split(line)
        if line.startswith("# "):  # as NumPy writes one
            return True
        if self.separator == " ":  # "Sales of 2024" is a title, and "north 1 2" is a row.
            return bool(_WORD.match(line.strip()) and _WORD.match(cells[:2][-1]))
        return any(map(_WORD.match, cells)) and not any(map(_readings, cells))

    def _labels(self, rows: list[list[str]], heading: list[str]) -> tuple[int, int]:
        """Return how many of the rows, and of their columns, are surely labels."""
        (corner, *across), down = rows[0], [row[0] for row in rows[1:]]
        has_names = all(map(_WORD.match, down))
        if down and not corner and (has_names or (_counts(across) and _counts(down))):
            return 1, 1  # Years over named rows, or the 0, 1, 2 of pandas
        if len(heading) == len(rows[0]) and not heading[0] and all(heading[1:]):  # as in R
            return 0, 1
        return 0, int(has_names and bool(_WORD.match(corner)))

    def _numbered_rows(self, lines: Sequence[str], skip: int) -> Iterator[tuple[int, list[str]]]:
        """Yield the rows after `skip` filled lines. One of empty cells counts, between others."""
        filled = [at for at, line in enumerate(lines, 1) if not _is_blank(line)]
        for at, line in dropwhile(lambda each: each[0] < filled[skip], enumerate(lines, 1)):
            if at <= filled[-1] and line.strip(" "):
                yield at, self._split(line)

    def _value(self, text: str, source: str, line: int, column: int) -> float:
        found = _readings(text)
        values = {value for mark, value in found.items() if self.mark in (mark, None)}
        if len(values) == 1:
            return values.pop()
        place = f"In {source}, line {line}, column {column}"
        if values:
            raise ValueError(
                f"{place} has {text}, whose decimal mark may be a point or a comma. "
                "Choose one under “Decimal”."
            )
        if found:
            raise ValueError(f"{place} has {text}, but the decimal mark here is “{self.mark}”.")
        if not text:
            raise ValueError(f"{place} is empty. Write 0 for a zero, and delete any labels.")
        raise ValueError(f"{place} has “{text[:50]}”, which is not a number.")

    def _doubt_about(self, grid: NDArray[np.float64], top: int, left: int, last: str) -> str:
        """Name any numbers that may be labels or totals. `last` is the last row's first cell."""
        across, down = self.rows[0], [row[0] for row in self.rows]
        has_heading = top or self.titles
        has_fractions = self.mark is not None  # among which 0, 1, 2 stand out
        if not has_heading and (left or (has_fractions and _counts(across))):
            return "the first row may hold the columns' names"
        is_numbered = len(grid) > 1 and (np.diff(grid[:, 0]) == 1).all() and grid.shape[1] > 1
        if not left and is_numbered and (has_heading or (has_fractions and _counts(down))):
            return "the first column may only number the rows"
        if _TOTAL.search(last) or ((has_heading or left) and _ends_with_sums(grid)):
            return "the last row may hold totals"
        names = across if top else self.heading
        is_called_total = grid.shape[1] > 1 and any(map(_TOTAL.search, names[-1:]))
        if is_called_total or (has_heading and _ends_with_sums(grid.T)):
            return "the last column may hold totals"
        return ""


def are_grids(a: Layout, b: Layout) -> bool:
    """Tell two grids from two lists of cells, or ask."""
    if a.has_list_heading or b.has_list_heading:
        if not all(one.has_list_heading or one.may_be_list for one in (a, b)):
            raise ValueError("One file is a grid, and the other lists cells. Save both alike.")
        return False
    if not (a.may_be_list and b.may_be_list and a.rows and b.rows):
        return True
    # As grids they have 3 columns, so they fit only if b has 3 rows. But grids that do not fit
    # must not be multiplied as cells, and a spreadsheet saves them with tabs.
    columns = {" ".join(row).split()[1] for row in a.rows}
    rows = {" ".join(row).split()[0] for row in b.rows}
    do_cells_fit = columns == rows if "\t" in (a.separator, b.separator) else columns & rows
    if len(b.rows) != 3 and (do_cells_fit or _HEAD_LINES in (len(a.rows), len(b.rows))):
        return False
    raise ValueError(
        "Each file may be a grid of 3 columns, or a list of cells with a row's number, a column's "
        "and a value on each line. Choose one under “Layout”."
    )


def check_grids(a: Layout, b: Layout) -> None:
    for one in (a, b):
        if not one.rows:
            raise ValueError(f"The file for {one.name} has no rows of numbers.")
    would_a_column_fit = len(b.rows) == 1 and len(a.rows[0]) <= 2
    for one, other in (a, b), (b, a):
        may_use_commas = other.separator != "," or other.mark or would_a_column_fit
        if one.may_be_one_column and other.mark != "." and may_use_commas:
            raise ValueError(
                f"In the file for {one.name}, a comma may separate two columns or be the decimal "
                "mark. Choose the decimal mark under “Decimal”."
            )


def _readings(text: str) -> dict[str, float]:
    """Return the text's value under each decimal mark with which it is a number."""
    text = re.sub(r"^\((.*)\)$|^\u2212(.*)", r"-\1\2", text)  # as in accounts, and in print
    marks = (mark for mark, number in _NUMBERS.items() if number.fullmatch(text))
    values = {m: float(re.sub(rf"[^\d{m}eE+-]", "", text).replace(",", ".")) for m in marks}
    return {mark: value for mark, value in values.items() if math.isfinite(value)}


def _separator_in(lines: list[str], mark: str | None) -> str:
    # A title has other punctuation than the numbers below it, and quoted cells may have any.
    body = [line for line in lines if not re.search(r"[^\W\deE]", line)] or lines[-1:]
    body = [re.sub(r'"[^"]*"', '""', line).strip(" ") for line in body]
    text = "\n".join(body)
    for separator in "\t;|":
        if separator in text:
            return separator
    if re.search(r"\d,\d+ +[-+]?\d+,\d", text) or (" " in text and "," not in text):
        return " "
    is_one_column = mark == "," and all(mark in _readings(line) for line in body)
    return ";" if is_one_column else ","


def _is_blank(line: str) -> bool:
    return not re.search(r'[^\s;|,"]', line)


def _counts(cells: list[str]) -> bool:
    return cells == [str(number) for number in range(len(cells))]


def _ends_with_sums(grid: NDArray[np.float64]) -> bool:
    """A spreadsheet saves numbers as it shows them, so their sum may be a little off."""
    return len(grid) > 2 and grid[-1].any() and np.allclose(grid[:-1].sum(0), grid[-1], rtol=0.01)
