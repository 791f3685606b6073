"""Writes an Excel workbook of one sheet, by XlsxWriter.

A value that a sheet cannot hold exactly is written as the text that CSV has for it.
"""

import importlib
import math
import pickle
import re
import sys
import tempfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import IO, Any, BinaryIO

from cartwheel.engine.errors import FormatError, brief, note_place
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.kernel.text_cells import cell_bytes, cell_text, in_column
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import Observed
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.rows import RowWriter
from cartwheel.model.limits import LIMITS

# Of the jobs, only one that writes this format has the library, or imports this module.
xlsxwriter = importlib.import_module("xlsxwriter")

_OTHER_FORMATS = "write csv or parquet"
_TEXT, _GENERAL = "@", "General"
# Excel shows no more significant digits than these, and no format has more decimal places.
_DIGITS, _PLACES = 15, 30
_DAY_ZERO = datetime(1899, 12, 30)
# Excel takes 1900 for a leap year, so programs disagree on the days before this one.
_FIRST_DAY = date(1900, 3, 1)
_LONGEST_DURATION = datetime.max - _DAY_ZERO
_DAY = timedelta(days=1)
_NARROWEST, _WIDEST = 8, 60
# In place of the clock, since a task that is run again must write the same bytes
_CREATED = datetime(1980, 1, 1)
# What XML cannot hold, and a "_" that would begin an escape once that has been escaped
_CONTROL = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]"
_NEEDS_ESCAPE = re.compile(rf"{_CONTROL}|_(?=x[0-9A-Fa-f]{{4}}(?:_|{_CONTROL}))")


class XlsxWriter(RowWriter):
    """Rows wait in a temporary file. A sheet is slow to write, so too many are refused first."""

    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        _check_header(list(self.schema))
        self._waiting = tempfile.TemporaryFile()  # noqa: SIM115
        self._waiting_rows = 0

    @staticmethod
    def check_cell(cell: Any, name: str) -> None:
        if is_too_long(text := cell_bytes(cell, name).decode()):
            raise in_column(_too_long(text), name)

    @classmethod
    def packed(
        cls, rows: list[Row], columns: dict[ColumnId, Observed], options: WriterOptions
    ) -> Any:
        _check_lengths(rows)
        return rows

    def write_rows(self, rows: list[Row]) -> None:
        if self.options.chunk_names is None:
            _check_lengths(rows)
        self._waiting_rows += len(rows)
        self.check_row_count(self._waiting_rows)
        pickle.dump(rows, self._waiting)

    @staticmethod
    def check_row_count(rows: int) -> None:
        if rows >= LIMITS.sheet_rows:
            raise FormatError(
                f"the output has more rows than a sheet holds, which is {LIMITS.sheet_rows:,} "
                f"with the header. Keep fewer, or {_OTHER_FORMATS}"
            )

    def finish(self) -> None:
        super().finish()
        with self._waiting:
            write_workbook(self.file, list(self.schema), self._rows())

    def _rows(self) -> Iterator[Row]:
        self._waiting.seek(0)
        while self._waiting.peek(1):
            yield from pickle.load(self._waiting)


def write_workbook(file: IO[bytes], names: list[str], rows: Iterator[Row]) -> None:
    """Write rows that are known to fit a sheet. The library would cut any that do not."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        book = xlsxwriter.Workbook(file, options)
        book.set_properties({"created": _CREATED})
        _add_sheet(book, names, rows)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # a full disk is not the job's fault


def _add_sheet(book: Any, names: list[str], rows: Iterator[Row]) -> None:
    sheet = book.add_worksheet(worksheet_class=_ExactSheet)
    heading = book.add_format({"bold": True, "num_format": _TEXT})
    for column, name in enumerate(names):
        sheet.write_string(0, column, name, heading)
    sheet.freeze_panes(1, 0)
    widths = [max(len(name), _NARROWEST) for name in names]
    styles = {_GENERAL: book.add_format()}
    for line, row in enumerate(rows, 1):
        sheet.write_blank(line, 0, None, styles[_GENERAL])  # so that a row of None is still a row
        for column, cell in enumerate(map(row.get, names)):
            if cell is None:
                continue
            if type(cell) is bool:
                sheet.write_boolean(line, column, cell)
                continue
            text = cell_text(cell)
            number, format = _as_number(cell) or (None, _TEXT)
            if format not in styles:
                styles[format] = book.add_format({"num_format": format})
            if number is None:
                sheet.write_string(line, column, text, styles[format])
            else:
                sheet.write_number(line, column, number, styles[format])
            widths[column] = max(widths[column], len(text))
    for column, width in enumerate(widths):
        sheet.set_column(column, column, min(width, _WIDEST) + 2)


def _as_number(cell: Any) -> tuple[float, str] | None:
    """Return the number that a sheet holds it as, and its format, if that loses nothing."""
    kind = type(cell)
    if kind is int and abs(cell) < 10**_DIGITS:
        return cell, "0"
    if kind is float and (cell == 0 or sys.float_info.min <= abs(cell) < math.inf):
        return cell, _GENERAL
    if kind is Decimal and cell.is_finite() and cell.adjusted() < _DIGITS:
        number, places = float(cell), -cell.as_tuple().exponent
        if places <= _PLACES and Decimal(f"{number:.{_DIGITS}g}") == cell:
            return number, f"0.{'0' * places}" if places > 0 else "0"
    if kind is date and cell >= _FIRST_DAY:
        return (cell - _DAY_ZERO.date()).days, "yyyy-mm-dd"
    if kind is datetime and cell.tzinfo is None and cell.date() >= _FIRST_DAY:
        return _in_days(cell - _DAY_ZERO, "yyyy-mm-dd hh:mm:ss")
    if kind is time and cell.tzinfo is None:
        return _in_days(datetime.combine(_DAY_ZERO, cell) - _DAY_ZERO, "hh:mm:ss")
    if kind is timedelta and timedelta() <= cell <= _LONGEST_DURATION:
        return _in_days(cell, "[h]:mm:ss")
    return None


def _in_days(span: timedelta, format: str) -> tuple[float, str] | None:
    if span.microseconds % 1000:
        return None
    return span / _DAY, f"{format}.000" if span.microseconds else format


class _ExactSheet(xlsxwriter.worksheet.Worksheet):  # type: ignore[misc, name-defined]
    """Replaces the three private methods by which XlsxWriter would change a value."""

    def _xml_number_element(self, number: float, attributes: list[tuple[str, Any]]) -> None:
        """The library writes 16 digits, and a float may need 17."""
        named = "".join([f' {name}="{value}"' for name, value in attributes])
        self.fh.write(f"<c{named}><v>{number!r}</v></c>")

    @staticmethod
    def _escape_control_characters(text: object) -> str:
        """The library misses lookalikes of escapes that overlap, as in _x0041_x0042_."""
        return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(text))

    def _xml_rich_inline_string(self, text: str, attributes: list[tuple[str, Any]]) -> None:
        """Some releases take any text between <r> and </r> for markup."""
        self._xml_inline_string(text, False, attributes)


def _check_header(names: list[str]) -> None:
    if len(names) > LIMITS.sheet_columns:
        raise FormatError(
            f"the output has {len(names):,} columns, and a sheet holds {LIMITS.sheet_columns:,}. "
            f"Keep fewer, or {_OTHER_FORMATS}"
        )
    for name in filter(is_too_long, names):
        raise FormatError(f"among the names of the columns, {_too_long(name)}")


def _check_lengths(rows: list[Row]) -> None:
    """`check_cell` gets only cells that are unlike earlier ones, which a long list may not be."""
    for row in rows:
        for id, cell in row.items():
            if type(cell) in (str, bytes, list, dict) and is_too_long(cell_text(cell)):
                column = id if isinstance(id, str) else list(row).index(id) + 1
                error = in_column(_too_long(cell_text(cell)), column)
                note_place(error, f"in the row {brief(tuple(row.values()))}")
                raise error


def is_too_long(text: str) -> bool:
    return 2 * len(text) > LIMITS.sheet_cell_chars and _length(text) > LIMITS.sheet_cell_chars


def _length(text: str) -> int:
    """Count as Excel does, for which an emoji is two characters."""
    return len(text.encode("utf-16-le")) // 2


def _too_long(text: str) -> FormatError:
    return FormatError(
        f"{brief(text)} has {_length(text):,} characters, and a sheet's cell holds "
        f"{LIMITS.sheet_cell_chars:,}. Shorten it, or {_OTHER_FORMATS}"
    )
