"""The `Tsv` input format, which reads what a job writes by default."""

import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cartwheel.engine.errors import InputError, PluginError, brief
from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.readers.cell_parsers import PARSE_ERRORS
from cartwheel.engine.readers.columns import BadCell, Column, columns_of, dict_maker, places_of
from cartwheel.engine.readers.file_kinds import check_is_not_json, check_written_as, content_suffix
from cartwheel.engine.readers.partitions import converted, partition_below_input, partition_of
from cartwheel.engine.readers.text import TextFormat, TextReader, numbered_lines
from cartwheel.model.job.inputs import InputFile

# A header may lie below 20 titles.
_HEAD_LINES = 21
_ESCAPES = {"\\t": "\t", "\\n": "\n", "\\r": "\r"}
_QUOTED_CELL = re.compile(r'(?:^|\t)"')
_DOUBLED_QUOTES = re.compile(r'(?:^|\t)"[^"\t]*+(?:""[^"\t]*+)++"(?:\t|$)')
_DRIVE = re.compile(r"\b[A-Za-z]:\\[tnr]")
_DRIVE_CELL = re.compile(r"(?:^|\t)[A-Z]:\\[tnr]\w")
_NUMBER_CELL = re.compile(r"(?:^|\t)-?\d")
_BY_CSV = "Read the file by Csv(), with header=False if it has none"
_IF_QUOTED = "If its quotes enclose cells, read the file by Csv()"
_IF_OURS = "If a job wrote it, have that job write a folder, which is read exactly"
_NOT_AN_ESCAPE = (
    f"has a backslash that is not an escape of a job's, as in a Windows path. {_BY_CSV}"
)


class Tsv(TextFormat):
    """Each row is a list of str, without the backslash escapes that a job writes.

    With `columns` it is a dict. They name the cells in order: a list of names, or a schema, such as
    a dict of types.
    """

    def __init__(self, columns: Any = None) -> None:
        self.columns = columns_of(columns, "Tsv", are_in_order=True)
        for column in self.columns:
            if column.kind in (set, frozenset):
                raise PluginError(f"Tsv's column {column.name!r} cannot be a set. Make it a list")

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
                is_quoted = '"' in line and not layout.is_foreign and _BY_CSV not in str(error)
                context.reject(number, f"{error}. {_IF_QUOTED}" if is_quoted else str(error), line)
            else:
                context.meter.empty_rows += 1
        else:
            context.emit(records, number.__add__, text_at=lambda _: line)  # noqa: B023


@dataclass(frozen=True)
class _Layout:
    """Where a file has its rows and `columns`, and how its lines become records."""

    columns: Sequence[Column]
    # The place in a row of each column that the rows have, and the value of each other one
    places: Mapping[str, int]
    constants: Mapping[str, Any]
    width: int
    lines_above: int = 0
    has_manifest: bool = False
    # Whether it has what no job writes, so that its quotes and backslashes may be another tool's
    is_foreign: bool = False
    # A row must have this many cells.
    fewest: int = 0

    def records(self, lines: list[str]) -> list[Any]:
        """Return a record for each line, or raise BadCell."""
        text = "\t".join(lines)
        if self.is_foreign:
            _check_foreign(lines, text)
        elif not self.has_manifest:
            _check_may_be_ours(text, has_columns=bool(self.columns))
        has_escapes = "\\" in text
        if not self.columns:
            rows = [line.split("\t") for line in lines]
            return list(map(unescaped, rows)) if has_escapes else rows
        if set(map(str.count, lines, itertools.repeat("\t"))) != {self.width - 1}:
            text = "\t".join(map(self._padded, lines))
        cells = unescaped(text.split("\t")) if has_escapes else text.split("\t")
        values = [
            _values(column, cells[self.places[column.name] :: self.width])
            if column.name in self.places
            else [self.constants[column.name]] * len(lines)
            for column in self.columns
        ]
        return dict_maker(tuple(column.name for column in self.columns))(zip(*values, strict=True))

    def fits(self, line: str) -> bool:
        with suppress(BadCell):
            return bool(self.records([line]))
        return False

    def _padded(self, line: str) -> str:
        """Give a row all its cells."""
        cells = line.count("\t") + 1
        line = line.rstrip("\t")
        lacking = self.width - line.count("\t") - 1
        has = "has 1 cell" if cells == 1 else f"has {cells} cells"
        if self.lines_above and (lacking < 0 or cells < self.fewest):
            raise BadCell(f"{has}, but the header has {self.width}. Fix the row")
        named = f"{has}, but Tsv's columns name {self.width}"
        if self.constants and not self.lines_above:
            named += f" beside {', '.join(map(repr, self.constants))}, which its folder gives"
        if lacking < 0:
            raise BadCell(f"{named}. Name them all")
        if cells < self.fewest:
            raise BadCell(f"{named}. If rows may end early, give the last ones types like X | None")
        if cells < self.width and line.count('"') % 2 and not self.has_manifest:
            raise BadCell(f"{named}, and a quote in it is not closed")
        return line + "\t" * lacking


def _check_may_be_ours(text: str, *, has_columns: bool) -> None:
    """Refuse what a job may have written, but another tool is more likely to have."""
    if has_columns and '""' in text and _DOUBLED_QUOTES.search(text):
        raise BadCell(f"has a cell in quotes, which Tsv() would keep. {_BY_CSV}. {_IF_OURS}")
    if ":\\" in text and _DRIVE_CELL.search(text):
        raise BadCell(f"{_NOT_AN_ESCAPE}. {_IF_OURS}")


def _check_foreign(lines: list[str], text: str) -> None:
    if not all(map(str.strip, lines)):
        raise BadCell("is empty")
    if '"' in text and _QUOTED_CELL.search(text):
        raise BadCell(f"has a cell in quotes, which Tsv() would keep. {_BY_CSV}")
    if "\\" in text and _DRIVE.search(text):
        raise BadCell(_NOT_AN_ESCAPE)


def unescaped(cells: list[str]) -> list[str]:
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
    places = {column.name: at for at, column in enumerate(columns)}
    layout = _Layout(columns, places, {}, len(columns), has_manifest=bool(file.written_as))
    if layout.has_manifest:
        return _with_folders(head, layout, context)
    is_foreign = text.has_mark or context.encoding != "utf-8" or "\r" in "".join(with_ends)
    layout = replace(layout, is_foreign=is_foreign, fewest=_fewest_cells(columns, places))
    below = partition_below_input(file)
    own = _placing([name for name in places if name not in below], layout)
    _check_is_tsv(head, own, context)
    return _with_header(head, own, context) or _with_folders(head, layout, context)


def _fewest_cells(columns: Sequence[Column], places: Mapping[str, int]) -> int:
    return max((places.get(c.name, -1) + 1 for c in columns if not c.is_optional), default=0)


def _placing(names: list[str], layout: _Layout) -> _Layout:
    """Return the layout in which the rows have only these columns."""
    places = {name: at for at, name in enumerate(names)}
    return replace(
        layout,
        places=places,
        constants={name: None for name in layout.places if name not in places},
        width=len(names),
        fewest=_fewest_cells(layout.columns, places),
    )


def _with_folders(head: list[str], whole: _Layout, context: ReadContext) -> _Layout:
    """Leave to the folders those of their columns that the rows are certain to lack."""
    file = context.file
    folders = partition_of(file)
    names = list(whole.places)
    shared = [name for name in names if name in folders]
    widths = [line.count("\t") + 1 for line in head if line]
    if not shared or not head:
        return whole
    if file.folders_in_rows is not None:
        layout = _placing(
            [n for n in names if n not in folders or n in file.folders_in_rows], whole
        )
        layout = replace(layout, fewest=0)
    elif (widest := max(widths, default=1)) >= len(names):
        layout = _placing(names, whole)
    else:
        own = [name for name in names if name not in folders]
        layout = _placing(own, whole)
        has_no_room = widest <= layout.fewest and widest < _placing(names, whole).fewest
        if not has_no_room and names[: len(own)] != own:
            raise InputError(
                f"{file.source} is in a folder named {shared[0]}=..., and its rows may or may not "
                "have that column too. If they lack it, put it last in Tsv's columns. "
                "If they have it, give it another name there"
            )
    below = partition_below_input(file)
    if above := [name for name in layout.constants if name not in below]:
        raise InputError(
            f"{file.source} has no column {above[0]!r} in its rows. "
            f"For the folder {above[0]}=..., name a folder above it, or quote the glob"
        )
    return replace(layout, constants=_constants(layout.columns, layout.places, file))


def _constants(
    columns: Sequence[Column], places: Mapping[str, int], file: InputFile
) -> dict[str, Any]:
    """Return the values of the columns that no cell has: their folders', or else None."""
    unplaced = [column for column in columns if column.name not in places]
    in_folders = converted(partition_below_input(file), unplaced, file)
    return {column.name: in_folders.get(column.name) for column in unplaced}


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


def _with_header(head: list[str], layout: _Layout, context: ReadContext) -> _Layout | None:
    """Return the layout that a row of the columns' names gives, if only titles are above it."""
    columns = layout.columns
    error = None
    for number, line in enumerate(head if layout.places else (), 1):
        cells = line.split("\t")
        found = {column.name: places_of(column.name, cells) for column in columns}
        absent = [c for c in columns if c.name in layout.places and not found[c.name]]
        # A row of data may have a column's name in it, as a count of words does.
        if not absent or (len(absent) < layout.width and not _NUMBER_CELL.search(line)):
            needed = [column.name for column in absent if not column.is_optional]
            if not needed:
                return _below_header(number, line, found, layout, context)
            error = error or context.error(
                number,
                f"looks like a header, but has no column {needed[0]!r}. It has {brief(cells)}. "
                "Correct the name or, if it is a row, give the columns other names",
            )
        if line.strip() and line.rstrip("\t").count("\t") + 1 >= layout.width and layout.fits(line):
            break
    if error:
        raise error
    return None


def _below_header(
    number: int, line: str, found: dict[str, list[int]], layout: _Layout, context: ReadContext
) -> _Layout:
    """`found` has the places of each column's name in the line."""
    if layout.fits(line) and not layout.is_foreign:
        raise context.error(
            number,
            "has the names of the columns, so it may be a header or a row. "
            "For a header, use Csv(). For a row, give the columns other names",
        )
    if twice := [name for name, places in found.items() if len(places) > 1]:
        raise context.error(number, f"has two columns named {twice[0]!r}. Rename one")
    places = {name: places[0] for name, places in found.items() if places}
    return _Layout(
        layout.columns,
        places,
        _constants(layout.columns, places, context.file),
        width=line.count("\t") + 1,
        lines_above=number,
        is_foreign=True,
        fewest=_fewest_cells(layout.columns, places),
    )
