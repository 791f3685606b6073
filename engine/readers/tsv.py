"""The `Tsv` input format, which reads what a job writes by default."""

import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, get_origin

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.readers.columns import (
    PARSE_ERRORS,
    BadCell,
    Column,
    columns_of,
    dict_maker,
    places_of,
)
from cartwheel.engine.readers.file_kinds import check_is_not_json, check_written_as, content_suffix
from cartwheel.engine.readers.partitions import converted, partition_below_input
from cartwheel.engine.readers.text import TextFormat, TextReader, numbered_lines
from cartwheel.model.job.inputs import InputFile

# A header may lie below 20 titles.
_HEAD_LINES = 21
_ESCAPES = {"\\t": "\t", "\\n": "\n", "\\r": "\r"}
_QUOTED_CELL = re.compile(r'(?:^|\t)"')
_DRIVE = re.compile(r"\b[A-Za-z]:\\[tnr]")
_BY_CSV = "Read the file by Csv(), with header=False if it has none"
_IF_QUOTED = "If its quotes enclose cells, read the file by Csv()"
_NOT_AN_ESCAPE = (
    f"has a backslash that is not an escape of a job's, as in a Windows path. {_BY_CSV}"
)


class Tsv(TextFormat):
    """Each row is a list of str, without the backslash escapes that a job writes.

    With `columns` it is a dict. They name the cells in order: a list of names, or a dict from each
    name to its type.
    """

    def __init__(self, columns: Mapping[str, Any] | Sequence[str] | None = None) -> None:
        self.columns = columns_of(columns, "Tsv")
        for column in self.columns:
            if (get_origin(column.kind) or column.kind) in (tuple, set, frozenset):
                raise PluginError(
                    f"Tsv's column {column.name!r} cannot be a {column.kind_name}. "
                    "Make it a list, or name a column for each cell of a tuple"
                )

    def check(self, file: InputFile) -> None:
        super().check(file)
        check_written_as(file, "Tsv()", "tsv")
        check_is_not_json(file, "Tsv()")

    def read(self, context: ReadContext) -> None:
        layout = _find_layout(self.columns, context)
        for first, lines in numbered_lines(context, layout.lines_above):
            try:
                records = layout.records(lines)
            except BadCell:
                _emit_each(layout, first, lines, context)
            else:
                context.emit(records, first.__add__, text_at=lambda n: lines[n - first])  # noqa: B023


def _emit_each(layout: "_Layout", first: int, lines: list[str], context: ReadContext) -> None:
    for number, line in enumerate(lines, first):
        try:
            records = layout.records([line])
        except BadCell as error:
            if context.file.written_as:
                context.reject(number, str(error), line)
            elif line.strip():  # a quoted cell may hold the tab or line end that spoilt the row
                is_quoted = _QUOTED_CELL.search(line) and not layout.is_foreign
                context.reject(number, f"{error}. {_IF_QUOTED}" if is_quoted else str(error), line)
            else:
                context.meter.empty_rows += 1
        else:
            context.emit(records, number.__add__, text_at=lambda _: line)  # noqa: B023


@dataclass(frozen=True)
class _Layout:
    """Where a file has its rows and `columns`, and how its lines become records."""

    columns: Sequence[Column]
    # The place in a row of each column that is not a partition folder
    places: Mapping[str, int]
    partition: Mapping[str, Any]
    width: int
    lines_above: int = 0
    # Whether it has what no job writes, so that its quotes and backslashes may be another tool's
    is_foreign: bool = False
    has_empty_rows: bool = True

    def records(self, lines: list[str]) -> list[Any]:
        """Return a record for each line, or raise BadCell."""
        text = "\t".join(lines)
        if not self.has_empty_rows and "" in map(str.strip, lines, itertools.repeat(" ")):
            raise BadCell("is empty")
        if self.is_foreign:
            _check_foreign(lines, text)
        has_escapes = "\\" in text
        if not self.columns:
            rows = [line.split("\t") for line in lines]
            return list(map(_unescaped, rows)) if has_escapes else rows
        if set(map(str.count, lines, itertools.repeat("\t"))) != {self.width - 1}:
            text = "\t".join(map(self._padded, lines))
        cells = _unescaped(text.split("\t")) if has_escapes else text.split("\t")
        values = [
            _values(column, cells[self.places[column.name] :: self.width])
            if column.name in self.places
            else [self.partition[column.name]] * len(lines)
            for column in self.columns
        ]
        return dict_maker(tuple(column.name for column in self.columns))(zip(*values, strict=True))

    def fits(self, line: str) -> bool:
        with suppress(BadCell):
            return bool(self.records([line]))
        return False

    def _padded(self, line: str) -> str:
        """Give a row all its cells. Under a header, it may lack only those that can be None."""
        cells = line.count("\t") + 1
        line = line.rstrip("\t")
        lacking = self.width - line.count("\t") - 1
        has = "has 1 cell" if cells == 1 else f"has {cells} cells"
        if self.lines_above:
            needed = (self.places.get(c.name, 0) for c in self.columns if not c.is_optional)
            if lacking < 0 or cells <= max(needed, default=0):
                raise BadCell(f"{has}, but the header has {self.width}. Fix the row")
        elif lacking < 0:
            raise BadCell(f"{has}, but Tsv's columns name {self.width}. Name them all")
        return line + "\t" * lacking


def _check_foreign(lines: list[str], text: str) -> None:
    if not all(map(str.strip, lines)):
        raise BadCell("is empty")
    if '"' in text and _QUOTED_CELL.search(text):
        raise BadCell(f"has a cell in quotes, which Tsv() would keep. {_BY_CSV}")
    if "\\" in text and _DRIVE.search(text):
        raise BadCell(_NOT_AN_ESCAPE)


def _unescaped(cells: list[str]) -> list[str]:
    return [
        "\\".join(map(_with_controls, cell.split("\\\\"))) if "\\" in cell else cell
        for cell in cells
    ]


def _with_controls(text: str) -> str:
    for escape, character in _ESCAPES.items():
        text = text.replace(escape, character)
    if "\\" in text:
        raise BadCell(_NOT_AN_ESCAPE)
    return text


def _values(column: Column, cells: list[str]) -> Sequence[Any]:
    """Convert a column's cells. The error is right for a single one, and only that is shown."""
    try:
        return column.values(cells)
    except PARSE_ERRORS:
        name = column.kind_name
    if not cells[0] and isinstance(column.kind, type):
        problem = f"is missing. If that is allowed, write {name} | None"
    else:
        problem = (
            f"is not a valid {name} as a job writes it. Read the column as str. If the file has "
            "titles, a header of other names, or a spreadsheet's numbers and dates, use Csv()"
        )
    raise BadCell(f"has {brief(cells[0])} in the column {column.name!r}, which {problem}")


def _find_layout(columns: Sequence[Column], context: ReadContext) -> _Layout:
    """Judge a file by its first lines. Without a manifest, it may still be a job's output."""
    file = context.file
    text = TextReader(context)
    batches = text.lines(0, file.size, keep_ends=True)
    with_ends = list(itertools.islice(itertools.chain.from_iterable(batches), _HEAD_LINES))
    head = [line.rstrip("\r\n") for line in with_ends]
    partition = partition_below_input(file)
    names = [column.name for column in columns]
    own = [name for name in names if name not in partition]
    # The partition's columns are in the rows too only if those have room for them.
    if all(line.count("\t") + 1 < len(names) for line in head):
        names = own
    places = {name: at for at, name in enumerate(names)}
    layout = _Layout(columns, places, _in_folders(columns, places, file), len(names))
    if file.written_as:
        return layout
    is_foreign = text.has_mark or context.encoding != "utf-8" or "\r" in "".join(with_ends)
    # A job's row ends before its second cell only if the rest are None.
    may_be_empty = all(column.is_optional for column in columns if column.name in names[1:])
    layout = replace(layout, is_foreign=is_foreign, has_empty_rows=may_be_empty)
    _check_is_tsv(head, layout, context)
    return _with_header(head, own, layout, context) or layout


def _in_folders(
    columns: Sequence[Column], places: Mapping[str, int], file: InputFile
) -> dict[str, Any]:
    unplaced = (column for column in columns if column.name not in places)
    return converted(partition_below_input(file), unplaced, file)


def _check_is_tsv(head: list[str], layout: _Layout, context: ReadContext) -> None:
    if not (rows := [line.split("\t") for line in head if line.strip()]):
        return
    is_a_table = layout.width > 1 or layout.is_foreign or content_suffix(context.file) == "csv"
    if is_a_table and all(len(row) == 1 for row in rows):
        for mark in ",;|":
            if 2 * sum(mark in row[0] for row in rows) > len(rows):
                raise context.error(1, f"begins rows that have {mark!r} and no tabs. {_BY_CSV}")
    quoted = [[len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in row] for row in rows]
    if len(rows[0]) > 1 and all(quoted[0]) and all(map(any, quoted)):
        raise context.error(1, f"begins rows of quoted cells, which Tsv() would keep. {_BY_CSV}")


def _with_header(
    head: list[str], own: list[str], layout: _Layout, context: ReadContext
) -> _Layout | None:
    """Return the layout that a row of the columns' names gives, if only titles are above it."""
    for number, line in enumerate(head if own else (), 1):
        cells = line.split("\t")
        if all(places_of(name, cells) for name in own):
            if layout.fits(line) and not layout.is_foreign:
                raise context.error(
                    number,
                    "has the names of the columns, so it may be a header or a row. "
                    "For a header, use Csv(). For a row, give the columns other names",
                )
            found = {column.name: places_of(column.name, cells) for column in layout.columns}
            if twice := [name for name, places in found.items() if len(places) > 1]:
                raise context.error(number, f"has two columns named {twice[0]!r}. Rename one")
            places = {name: places[0] for name, places in found.items() if places}
            partition = _in_folders(layout.columns, places, context.file)
            return _Layout(layout.columns, places, partition, len(cells), number, is_foreign=True)
        if line.strip() and line.rstrip("\t").count("\t") + 1 >= layout.width and layout.fits(line):
            break
    return None
