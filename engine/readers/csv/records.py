"""Gives the records of a piece of a CSV file whose layout is known."""

import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cartwheel.engine.errors import brief
from cartwheel.engine.readers.base import Reading
from cartwheel.engine.readers.csv.conversion import AmbiguousCell, BadCell, Cells, Column
from cartwheel.engine.readers.csv.escapes import ESCAPED_QUOTE, WHICH_ESCAPE, EscapeWatch
from cartwheel.engine.readers.csv.layout_detection import Layout, spelling_of
from cartwheel.engine.readers.csv.parser import Row, RowParser, Rows, dict_maker
from cartwheel.engine.readers.csv.record_boundaries import Borders
from cartwheel.engine.readers.text import Text, not_valid
from cartwheel.model.limits import LIMITS

if TYPE_CHECKING:
    from cartwheel.engine.readers.csv.reader import Csv


class Table:
    def __init__(self, format: "Csv", reading: Reading, layout: Layout) -> None:
        self._reading, self._layout, self._text = reading, layout, Text(reading)
        self._is_escape_known = format.escape is not None
        self._names: tuple[str, ...] | None = None
        self._cells: Cells | None = None
        self._places = [
            self._place_of(column) if format.header else place
            for place, column in enumerate(format.columns)
        ]
        if format.columns:
            self._cells = Cells(
                list(zip(self._places, format.columns, strict=True)),
                self._rows_from_start,
                delimiter=layout.delimiter,
                decimal=format.decimal,
                date_format=format.date_format,
            )
            if not format.header and len(format.columns) > layout.width:
                named = f"has {layout.width} cells, but columns names {len(format.columns)}"
                raise reading.error(layout.header_line, named)
        elif format.header:
            self._names = tuple(name or f"column_{n}" for n, name in enumerate(layout.header, 1))
            for name in [name for name, count in Counter(self._names).items() if count > 1]:
                raise self._twice(name)

    def read(self) -> None:
        reading, text, file_range = self._reading, self._text, self._reading.file_range
        size, lines_above = file_range.file.size, self._layout.lines_above
        start, end = 0, size
        borders = Borders(text, file_range.file, self._layout.dialect)
        if not self._layout.delimiter.isascii():  # borders are looked for in bytes
            if file_range.start:
                return
        elif (file_range.start, file_range.end) != (0, size):
            body = 0
            for _ in range(lines_above):
                body = text.line_start(body + 1)
            start, end = (
                max(text.line_start(file_range.start, file_range.end), body),
                file_range.end,
            )
            if body < start < end:
                start = borders.record_start(start)
            if start >= end:
                return
            reading.origin = 0 if start == body else start
            end, lines_above = text.line_start(end), 0
        first_line = 1 if reading.origin else self._layout.lines_above + 1
        parser = RowParser(reading, self._layout.dialect, first_line, watch := self._new_watch())
        for rows in parser.rows_in(_below(text.lines(start, end, keep_ends=True), lines_above)):
            self._give(rows)
        if parser.is_inside_a_record and end < size:
            rest = text.lines(end, end := borders.end_of_open_record(end), keep_ends=True)
            for rows in parser.rows_in(rest):
                self._give(rows)
        reading.last_line = parser.finish()
        borders.remember(end)
        if watch is not None and watch.open_since is not None and end < size:
            self._look_for_next_quote(watch, end)

    def _new_watch(self) -> EscapeWatch | None:
        if self._is_escape_known:
            return None
        return EscapeWatch(self._reading, self._layout.delimiter, self._places)

    def _look_for_next_quote(self, watch: EscapeWatch, start: int) -> None:
        """The next piece's task cannot know what came before that quote."""
        end = self._text.line_start(start + LIMITS.record_bytes)
        for lines in self._text.lines(start, end, keep_ends=True):
            watch.check_next_quote("".join(lines))
            if watch.open_since is None:
                break

    def _give(self, rows: Rows) -> None:
        records = None
        if not self._text.may_be_invalid and self._are_regular(rows.cells):
            with suppress(BadCell):
                records = self._records(rows.cells)
        if records is not None:
            return self._reading.give(
                records, lambda index: rows.line_numbers[index], text_at=rows.text_at
            )
        lines = zip(rows.line_numbers, rows.cells, strict=False)
        filled = [(line, row) for line, row in lines if self._is_a_record(row, line, rows)]
        self._reading.pass_over(len(rows.cells) - len(filled))
        for problem, group in itertools.groupby(filled, lambda item: self._problem_of(item[1])):
            self._give_stretch(list(group), problem, rows)
        return None

    def _is_a_record(self, row: Row, line: int, rows: Rows) -> bool:
        """Empty cells are one if they fill a row and are quoted, or if a job wrote them."""
        if "".join(row).strip():
            return True
        is_bare = not rows.text_at(line).strip(f"{self._layout.delimiter} \t")
        is_meant = not is_bare or self._reading.file.written_as == "csv"
        return is_meant and self._problem_of(row) is None

    def _give_stretch(
        self, stretch: list[tuple[int, Row]], problem: str | None, rows: Rows
    ) -> None:
        if problem is None:
            try:
                records = self._records([row for _, row in stretch])
            except BadCell as error:
                if len(stretch) > 1:
                    self._give_stretch(stretch[: len(stretch) // 2], None, rows)
                    return self._give_stretch(stretch[len(stretch) // 2 :], None, rows)
                if isinstance(error, AmbiguousCell):
                    raise self._reading.error(stretch[0][0], str(error)) from None
                problem = str(error)
            else:
                return self._reading.give(
                    records, lambda index: stretch[index][0], text_at=rows.text_at
                )
        for line, _ in stretch:
            text = rows.text_at(line)
            may_be_escaped = ESCAPED_QUOTE in text and not self._is_escape_known
            self._reading.reject(line, problem + f". {WHICH_ESCAPE}" * may_be_escaped, text)
        return None

    def _are_regular(self, rows: list[Row]) -> bool:
        if not set(map(len, rows)) <= {self._layout.width}:
            return False
        first_cells = map(operator.itemgetter(0), rows)
        return all(map(str.strip, first_cells)) or all(map(str.strip, map("".join, rows)))

    def _problem_of(self, row: Row) -> str | None:
        width, padding = self._layout.width, self._layout.padding
        if self._text.is_invalid("".join(row)):
            return not_valid(self._reading.encoding)
        if width <= len(row) <= width + padding and not "".join(row[width:]).strip():
            return None
        if width < len(row) <= self._layout.header_cells:
            unnamed = "has a cell under no name. Name its column, or pick with Csv(columns=...)"
            return None if self._cells else unnamed
        return (
            f"has {len(row)} cell{'s' * (len(row) != 1)}, but line {self._layout.header_line} "
            f"has {width}. Fix the row; a cell that holds {self._layout.delimiter!r} needs quotes"
        )

    def _records(self, rows: list[Row]) -> list[Any]:
        if self._cells is not None:
            return self._cells.records(rows)
        if self._names is not None:
            return dict_maker(self._names)(rows)
        return [row[: self._layout.width] for row in rows]

    def _rows_from_start(self) -> Iterator[Row]:
        reading, layout = self._reading, self._layout
        with reading.opener.open(reading.file) as raw:
            lines = Text(reading, raw).lines(0, reading.file.size, keep_ends=True)
            parser = RowParser(reading, layout.dialect, layout.lines_above + 1, None)
            for rows in parser.rows_in(_below(lines, layout.lines_above)):
                yield from (row for row in rows.cells if self._problem_of(row) is None)

    def _place_of(self, column: Column) -> int:
        header = self._layout.header
        for spelling in (str, spelling_of):
            places = [
                at for at, name in enumerate(header) if spelling(name) == spelling(column.name)
            ]
            if len(places) > 1:
                raise self._twice(column.name)
            if places:
                return places[0]
        raise self._reading.error(
            self._layout.header_line,
            f"has no column {column.name!r}. It has: {', '.join(map(brief, header[:50]))}. "
            "If the file has no header, write Csv(header=False)",
        )

    def _twice(self, name: str) -> Exception:
        return self._reading.error(
            self._layout.header_line,
            f"has two columns named {brief(name)}. "
            "Rename one, or pick others with Csv(columns=...)",
        )


def _below(stretches: Iterable[list[str]], lines_above: int) -> Iterator[list[str]]:
    for lines in stretches:
        yield lines[lines_above:]
        lines_above = max(lines_above - len(lines), 0)
