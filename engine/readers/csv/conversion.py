"""Converts a CSV's cells to the types that `columns` asks for."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import EnumType
from typing import Any

from cartwheel.engine.errors import brief
from cartwheel.engine.readers.cell_parsers import PARSE_ERRORS, Parser
from cartwheel.engine.readers.columns import BadCell, Column, dict_maker, members_of
from cartwheel.engine.readers.csv.numbers_and_dates import (
    MARKS,
    ORDERS,
    lacks_century,
    may_show_order,
    moment,
    plain_number,
    time_of_day,
)
from cartwheel.engine.readers.csv.parser import Row
from cartwheel.model.limits import LIMITS

_MISSING_TEXT = frozenset({"", "NA", "N/A", "#N/A", "NULL"})
_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none", "nan", "-", "\\n"})
_NUMBER_TYPES = (int, float, Decimal)
_DATE_TYPES = (date, datetime)
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
# Where commas separate the cells, a dot is the decimal mark unless the first rows show otherwise.
_ROWS_TO_DOUBT_A_DOT = 1000


class AmbiguousCell(BadCell):
    """A cell could be read in two ways. The user must choose one, so it may not be skipped."""


@dataclass
class CellConverter:
    """Converts rows to dicts of typed values.

    The decimal mark and the date order are those of the file's first cell that shows them. Every
    task of a file looks from its start, and only once a cell depends on the answer.
    """

    columns: Sequence[Column]
    # Each column has a place in a row, or else a value in the partition.
    places: Mapping[str, int]
    partition: Mapping[str, Any]
    rows_from_start: Callable[[], Iterable[Row]]
    delimiter: str
    decimal: str | None
    date_format: str | None

    def records(self, rows: list[Row]) -> list[dict[str, Any]]:
        names = tuple(column.name for column in self.columns)
        values = (self._column(column, rows) for column in self.columns)
        return dict_maker(names)(zip(*values, strict=True))

    def _column(self, column: Column, rows: list[Row]) -> list[Any]:
        if (at := self.places.get(column.name)) is None:
            return [self.partition[column.name]] * len(rows)
        cells = [row[at] for row in rows]
        kind = column.kind
        if kind is str:
            return (
                [None if c in _MISSING_TEXT else c for c in cells] if column.is_optional else cells
            )
        if kind is int or (kind is float and self._are_python_floats(column, cells)):
            with suppress(ValueError):
                if column.is_optional:
                    return [None if cell in _MISSING_TEXT else kind(cell) for cell in cells]
                return list(map(kind, cells))
        return [self._value(column, cell) for cell in cells]

    def _are_python_floats(self, column: Column, cells: list[str]) -> bool:
        text = "".join(cells)
        if "," in text or (column.is_optional and "nan" in text.lower()):
            return False
        return "." not in text or (self._mark or self._usual_mark) == "."

    def _value(self, column: Column, cell: str) -> Any:
        text = cell.strip()
        if column.is_optional and text.lower() in _MISSING:
            is_enum = isinstance(column.kind, EnumType)
            return members_of(column.kind).get(cell) if is_enum and cell else None
        try:
            if column.declared:
                return _declared_value(column, self._parsers[column.name], cell, text)
            if column.kind in _NUMBER_TYPES:
                return self._number(text, column.kind)
            if column.kind in _DATE_TYPES:
                return self._date(text, column.kind)
            return _other_value(column.kind, self._parsers[column.name], cell, text)
        except BadCell as error:
            kind, problem = type(error), str(error)
        except PARSE_ERRORS:
            name = column.kind_name
            kind, problem = BadCell, f"is not a valid {name}. Fix it, or read the column as str"
            if text.lower() in _MISSING and isinstance(column.kind, type):
                problem = f"is missing. If that is allowed, write {name} | None"
        raise kind(f"has {brief(cell)} in the column {column.name!r}, which {problem}")

    def _number(self, text: str, kind: Any) -> Any:
        readings = {mark: plain_number(text, mark) for mark in MARKS}
        plain = readings["."]
        if plain != readings[","]:
            is_clear = None in readings.values()
            mark = self._mark or self._presumed_mark(text, kind, is_clear)
            if not mark:
                raise AmbiguousCell(
                    f'may be {readings["."]} or {readings[","]}. Say which, by Csv(decimal=".") '
                    'or Csv(decimal=",")'
                )
            plain = readings[mark]
            if plain is None:
                raise BadCell(f"is not a number with {mark!r}, this file's decimal mark")
        if plain is None:
            raise ValueError
        return int(re.sub(r"\.0*$", "", plain)) if kind is int else kind(plain)

    def _presumed_mark(self, text: str, kind: Any, is_clear: bool) -> str | None:
        """Guess the mark if no number shows it. As an int, 1,000 is a thousand; 1.000 may be."""
        is_doubtful = ("." if kind is int else ",") in text and not is_clear
        return None if is_doubtful else self._usual_mark

    def _date(self, text: str, kind: Any) -> date:
        found: datetime | None
        if self.date_format:
            try:
                found = datetime.strptime(text, self.date_format)
            except ValueError:
                raise BadCell(f"does not fit the date_format {self.date_format!r}") from None
        elif _PAST_MICROSECONDS.search(text):
            raise BadCell(
                "is finer than the microseconds of a datetime. Read the column as str, or by "
                "datetime.fromisoformat to drop the rest"
            )
        else:
            found = self._moment(text)
        if kind is date and found.time() != time():
            raise BadCell("has a time of day. Read the column as datetime")
        return found.date() if kind is date else found

    def _moment(self, text: str) -> datetime:
        day_first, month_first = (moment(text, order) for order in ORDERS)
        if day_first == month_first:
            if day_first is None and lacks_century(text):
                raise AmbiguousCell(
                    'has no century. Say how to read it, as in Csv(date_format="%d/%m/%y")'
                )
            if day_first is None:
                raise ValueError
            return day_first
        if self._order is None:
            raise AmbiguousCell(
                'may have the day or the month first. Say which, as in Csv(date_format="%d/%m/%Y")'
            )
        found = moment(text, self._order)
        if found is None:
            raise BadCell(f"is not in this file's date order, {self._order}")
        return found

    @functools.cached_property
    def _parsers(self) -> dict[str, Parser]:
        return {column.name: column.parser() for column in self.columns}

    @property
    def _usual_mark(self) -> str | None:
        return "." if self.delimiter == "," else None

    @functools.cached_property
    def _mark(self) -> str | None:
        rows = _ROWS_TO_DOUBT_A_DOT if self._usual_mark else LIMITS.csv_evidence_rows
        cells = self._cells_of(_NUMBER_TYPES, rows)
        marked = (cell for cell in cells if "." in cell or "," in cell)
        return self.decimal or _first_shown(marked, MARKS, plain_number)

    @functools.cached_property
    def _order(self) -> str | None:
        cells = self._cells_of(_DATE_TYPES, LIMITS.csv_evidence_rows)
        return _first_shown(filter(may_show_order, cells), ORDERS, moment)

    def _cells_of(self, kinds: tuple[type, ...], most_rows: int) -> Iterator[str]:
        names = {column.name for column in self.columns if column.kind in kinds}
        places = [at for name, at in self.places.items() if name in names]
        for row in itertools.islice(self.rows_from_start(), most_rows):
            yield from (row[at].strip() for at in places)


def _declared_value(column: Column, parse: Parser, cell: str, text: str) -> Any:
    """Convert a cell. If it is not JSON, a class is a function: list gives its characters."""
    is_a_class = isinstance(column.kind, type) and column.declared and column.declared.parts
    return column.kind(cell) if is_a_class and not text.startswith(("[", "{")) else parse(text)


def _other_value(kind: Any, parse: Parser, cell: str, text: str) -> Any:
    """Convert a cell that is no number or date. `text` is the cell without spaces around it."""
    if kind is time:
        if _PAST_MICROSECONDS.search(text) or (found := time_of_day(text)) is None:
            raise ValueError
        return found
    return parse(text if kind in (bool, bytes, timedelta) else cell)


def _first_shown(
    cells: Iterable[str], conventions: Sequence[str], read: Callable[[str, str], object]
) -> str | None:
    """Return the convention of the first cell that only one of them can read."""
    for cell in cells:
        fitting = [convention for convention in conventions if read(cell, convention) is not None]
        if len(fitting) == 1:
            return fitting[0]
    return None
