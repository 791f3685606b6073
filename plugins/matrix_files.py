"""Reads the two matrices of matrix_multiply.py, as people and spreadsheets save them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cartwheel import Files

Cell = tuple[int, int, float]

_HEAD_LINES = 100
_SEPARATORS = "\t;|, "
_ASK = "Choose one in the setting {!r}"
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+)"
        rf"([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def number(text: str, mark: str) -> float | None:
    """Return the text's value if it is a number with this decimal mark."""
    text = text.replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):  # as in accounts
        text = f"-{text[1:-1]}"
    if not _NUMBERS[mark].fullmatch(text):
        return None
    value = float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None


def marks_of(text: str) -> list[str]:
    """Return the decimal marks with which the text is a number."""
    return [mark for mark in _NUMBERS if number(text, mark) is not None]


def split(line: str, separator: str) -> list[str]:
    """Return a line's cells, without the empty ones at its end."""
    if separator == " ":
        cells = [cell.strip('"') for cell in line.split()]
    else:
        rows = csv.reader([line], delimiter=separator, skipinitialspace=True)
        cells = [cell.strip() for cell in next(rows)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass(frozen=True)
class Layout:
    """What the first lines of a matrix show. `rows` are those below its `titles`."""

    name: str
    separator: str
    mark: str | None
    titles: list[str]
    rows: list[list[str]]

    @classmethod
    def of(cls, name: str, files: Files, mark: str | None) -> "Layout":
        lines = [line for _, line in files.read().filter(_is_filled).collect(limit=_HEAD_LINES)]
        # A title has other punctuation than the numbers below it.
        body = [line for line in lines if not re.search(r"[^\W\deE]", line)] or lines[-1:]
        bare = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in body]
        found = (s for s in _SEPARATORS if s != mark and any(s in line for line in bare))
        separator = next(found, ",")
        if separator in "\t," and any(re.search(r"\d,\d+ +[-+]?\d+,\d", line) for line in bare):
            separator = separator if separator == "\t" else " "
        if separator == "," == mark:
            separator = ";"
        rows = [split(line, separator) for line in lines]
        top = next((at for at, row in enumerate(rows) if not _is_title(row, separator)), len(rows))
        return cls(name, separator, mark, lines[:top], rows[top:])

    @property
    def names_its_cells(self) -> bool:
        """Whether it has the heading of this plugin's own lines."""
        last = [cell.lower() for title in self.titles[-1:] for cell in split(title, self.separator)]
        return last in (["row", "column", "value"], ["row", "col", "value"])

    @property
    def may_list_cells(self) -> bool:
        lines = (" ".join(row) for row in self.rows)
        fits = all(re.fullmatch(r"[-+]?\d+\s+[-+]?\d+\s+\S+", line) for line in lines)
        return self.names_its_cells or (fits and self.separator.isspace())

    def cells_of_line(self, line: str) -> list[Cell]:
        """Read a line of `row column value`."""
        if line in self.titles or not _is_filled("", line):
            return []
        fields = line.split() if self.separator.isspace() else split(line, self.separator)
        try:
            row, column, value = fields
            return [(int(row), int(column), float(value.replace(self.mark or ".", ".")))]
        except ValueError:
            raise ValueError("A line must have a row's number, a column's, and a value.") from None

    def grid_rows(self, source: str, lines: Sequence[str]) -> Iterator[list[float]]:
        """Read a whole grid. Titles, headings, row labels and empty margins are passed over."""

        def rows() -> Iterator[tuple[int, list[str]]]:
            filled = ((at, line) for at, line in enumerate(lines, 1) if _is_filled("", line))
            for count, (at, line) in enumerate(filled):
                if count >= len(self.titles):
                    yield at, split(line, self.separator)

        margin = min(next((at for at, cell in enumerate(row) if cell), 0) for _, row in rows())
        if len(self.titles) + len(self.rows) > 1:
            margin += all(row[margin:] and _is_label(row[margin]) for _, row in rows())
        each_marks = (marks_of(cell) for _, row in rows() for cell in row[margin:])
        mark = self.mark or next((marks[0] for marks in each_marks if len(marks) == 1), None)
        width = len(self.rows[0])
        for at, row in rows():
            if len(row) != width:
                raise ValueError(
                    f"In {source}, line {at} has {len(row) - margin} cells, but the first row has "
                    f"{width - margin}. Fill every cell, with 0 where there is nothing."
                )
            cells = enumerate(row[margin:], margin + 1)
            yield [self._value(cell, mark, source, at, column) for column, cell in cells]

    def _value(self, text: str, mark: str | None, source: str, line: int, column: int) -> float:
        value = number(text, mark or ".")
        is_doubtful = not mark and ("," in text or self.separator == ";")
        if value is not None and not (is_doubtful and value != number(text, ",")):
            return value
        place = f"In {source}, line {line}, column {column}"
        if value is not None:
            raise ValueError(
                f"{place} has {text}, whose decimal mark may be a point or a comma. "
                f"{_ASK.format('decimal')}."
            )
        if not text:
            raise ValueError(f"{place} is empty. Write 0 if that is what it means.")
        if marks_of(text):
            raise ValueError(f"{place} has {text}, but the decimal mark here is {mark!r}.")
        raise ValueError(f"{place} has \u201c{text[:50]}\u201d, which is not a number.")


def are_grids(a: Layout, b: Layout) -> bool:
    """Tell two grids from two lists of cells, or ask."""
    for one in (a, b):
        if not one.rows:
            raise ValueError(f"The file for {one.name} has no rows of numbers.")
    if not (a.may_list_cells and b.may_list_cells):
        if a.names_its_cells or b.names_its_cells:
            raise ValueError("One file is a grid, and the other lists cells. Save both alike.")
        return True
    if a.names_its_cells or b.names_its_cells or len(b.rows) == _HEAD_LINES:
        return False
    # As grids they have 3 columns, so they fit only if b has 3 rows. But grids that do not fit
    # must not be multiplied as cells, and a spreadsheet saves them with tabs.
    columns = {" ".join(row).split()[1] for row in a.rows}
    rows = {" ".join(row).split()[0] for row in b.rows}
    do_cells_fit = columns == rows if "\t" in (a.separator, b.separator) else columns & rows
    if len(b.rows) != 3 and (do_cells_fit or len(a.rows) == _HEAD_LINES):
        return False
    raise ValueError(
        "Each file may be a grid of 3 columns, or a list of cells with a row's number, a column's "
        f"and a value on each line. {_ASK.format('layout')}."
    )


def check_commas(a: Layout, b: Layout) -> None:
    """Where a comma is the decimal mark, a spreadsheet saves one column with no separator."""
    for one, other in (a, b), (b, a):
        has_few = one.separator == "," and max(map(len, one.rows), default=0) == 2
        uses_commas = any("," in cell for row in other.rows for cell in row)
        if has_few and not one.mark and (other.separator == ";" or uses_commas):
            raise ValueError(
                f"In the file for {one.name}, a comma may separate two columns or be the decimal "
                f"mark. {_ASK.format('decimal')}."
            )


def _is_filled(source: str, line: str) -> bool:
    return bool(line.strip(f'{_SEPARATORS}"'))


def _is_label(cell: str) -> bool:
    return cell[:1].isalpha() and cell.lower() not in ("nan", "inf", "na", "null")


def _is_title(row: list[str], separator: str) -> bool:
    """A title may have a year in it, but a row of the matrix has few words."""
    numbers = sum(bool(marks_of(cell)) for cell in row)
    if separator == " " and row:
        return _is_label(row[0]) and numbers < len(row) - 1 + (len(row) == 1)
    return not numbers and any(re.search(r"[^\W\d]", cell) for cell in row)
