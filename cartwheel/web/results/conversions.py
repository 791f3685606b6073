"""Makes a workbook or a CSV file of a table. Neither ever leaves anything out."""

import itertools
import math
import re
import tempfile
from collections.abc import Iterator
from typing import IO

from cartwheel.client.console.text import size
from cartwheel.client.tables.rows import ROW_READERS, lacking_package
from cartwheel.engine.errors import brief
from cartwheel.engine.kernel import columns_of, csv_lines
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.writers.xlsx import is_too_long, write_workbook
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.formats import OutputFormat
from cartwheel.model.limits import LIMITS
from cartwheel.web.results.stored import Result
from cartwheel.web.results.streams import as_stream
from cartwheel.web.results.table import Table, TooMuchText

# A visitor waits while a workbook is made.
_WORKBOOK_CELLS = 5_000_000
_WORKBOOK_BYTES = 200_000_000
_SLOW_CELLS = 500_000
_CSV_CELLS_AT_ONCE = 1000
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class NotConvertible(InvalidRequest):
    """Its message is the cause, which follows "since"."""


def is_table(format: OutputFormat) -> bool:
    return format.name in ROW_READERS and format.name != "txt"


def is_slow(table: Table) -> bool:
    """Whether a visitor would notice the wait for its workbook."""
    cells = table.result.stats.rows * len(table.names)
    return table.result.suffix != "xlsx" and cells > _SLOW_CELLS


def check_fits_a_sheet(table: Table, first_rows: list[Row]) -> None:
    """Raise NotConvertible if the report and the table's first rows tell that there can be none."""
    if table.result.suffix != "xlsx":
        _check_size(table)
        for number, row in enumerate(first_rows, 1):
            _check_cells(row, number)


def as_workbook(result: Result) -> IO[bytes]:
    """Return a temporary file. A sheet is slow to write, so the whole table is checked first."""
    if result.suffix == "xlsx":
        return result.as_written()
    table = _readable(result)
    _check_size(table)
    result.check_whole()
    _check_all_rows(table)
    file = tempfile.TemporaryFile()  # noqa: SIM115 - its reader closes it
    write_workbook(file, list(table.names), table.rows(result.files))
    file.seek(0)
    return file


def as_csv(result: Result) -> IO[bytes]:
    if result.suffix == "csv":
        return result.as_written()
    table = _readable(result)
    if not table.has_all_names or table.may_have_invalid_text():
        for number, row in enumerate(table.unparsed_rows(result.files, math.inf), 1):
            _check_unicode(row, number)
    _check_unicode({name: name for name in table.names}, 0)
    return as_stream(_csv_chunks(table))


def _csv_chunks(table: Table) -> Iterator[bytes]:
    if not (names := list(table.names)):
        return
    yield csv_lines([[name] for name in names])
    rows = table.rows(table.result.files)
    while some := list(itertools.islice(rows, max(_CSV_CELLS_AT_ONCE // len(names), 1))):
        yield csv_lines(columns_of(some, names))


def _readable(result: Result) -> Table:
    if not is_table(result.format):
        raise InvalidRequest("this result is not a table, so it downloads only as it was written")
    if problem := lacking_package(result.format.name):
        raise InvalidRequest(problem)
    return Table(result)


def _check_all_rows(table: Table) -> None:
    """This also finds any columns that the report lacks."""
    characters = 0
    try:
        for number, row in enumerate(table.unparsed_rows(table.result.files, _WORKBOOK_BYTES), 1):
            characters += _check_cells(row, number)
            _check_size(table, characters)
    except TooMuchText:
        _check_size(table, math.inf)
    _check_cells({name: name for name in table.names}, 0)


def _check_size(table: Table, text_bytes: float = 0) -> None:
    rows, columns = table.result.stats.rows, len(table.names)
    if rows >= LIMITS.sheet_rows:
        raise NotConvertible(f"it has {rows:,} rows, and a sheet holds {LIMITS.sheet_rows - 1:,}")
    if columns > LIMITS.sheet_columns:
        raise NotConvertible(f"it has more columns than the {LIMITS.sheet_columns:,} of a sheet")
    if rows * columns > _WORKBOOK_CELLS:
        raise NotConvertible(
            f"it has {rows * columns:,} cells, and the limit here is {_WORKBOOK_CELLS:,}"
        )
    if max(table.result.size, text_bytes) > _WORKBOOK_BYTES:
        raise NotConvertible(f"it holds more than {size(_WORKBOOK_BYTES)}, which is the limit here")


def _check_cells(row: Row, number: int) -> int:
    """Return how many characters the row's texts have. The headings are row 0."""
    _check_unicode(row, number)
    characters = 0
    for name, cell in row.items():
        if type(cell) is str:
            characters += len(cell)
            if is_too_long(cell):
                raise NotConvertible(
                    f"{_place(name, number)} has more than the "
                    f"{LIMITS.sheet_cell_chars:,} characters that a sheet's cell holds"
                )
    return characters


def _check_unicode(row: Row, number: int) -> None:
    for name, cell in row.items():
        if type(cell) is str and not cell.isascii() and _SURROGATE.search(cell):
            raise NotConvertible(f"{_place(name, number)} is not valid Unicode")


def _place(name: object, row: int) -> str:
    return f"{f'row {row:,}' if row else 'the heading'} of the column {brief(name)}"
