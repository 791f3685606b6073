"""Emits the records in a range of a CSV file whose layout is known."""

import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from cartwheel.engine.errors import brief
from cartwheel.engine.kernel import CsvParser
from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.readers.columns import BadCell, Column, dict_maker, places_of
from cartwheel.engine.readers.csv.conversion import AmbiguousCell, CellConverter
from cartwheel.engine.readers.csv.escapes import ESCAPED_QUOTE, WHICH_ESCAPE, EscapeDetector
from cartwheel.engine.readers.csv.layout_detection import CsvLayout
from cartwheel.engine.readers.csv.parser import Row, RowParser, Rows
from cartwheel.engine.readers.csv.record_boundaries import RecordBoundaries
from cartwheel.engine.readers.partitions import (
    add_partition,
    converted,
    partition_below_input,
    partition_of,
)
from cartwheel.engine.readers.text import TextReader, not_valid
from cartwheel.model.limits import LIMITS


class RecordReader:
    def __init__(
        self,
        context: ReadContext,
        layout: CsvLayout,
        columns: Sequence[Column],
        *,
        has_header: bool,
        is_escape_known: bool,
        decimal: str | None,
        date_format: str | None,
    ) -> None:
        self._context = context
        self._layout = layout
        self._text = TextReader(context)
        self._is_escape_known = is_escape_known
        self._names: tuple[str, ...] | None = None
        self._converter: CellConverter | None = None
        self._partition = partition_below_input(context.file)
        places = self._named_places(columns) if has_header else self._first_places(columns)
        self._places = list(places.values())
        if columns:
            in_folders = [column for column in columns if column.name not in places]
            self._converter = CellConverter(
                columns,
                places,
                converted(self._partition, in_folders, context.file),
                self._rows_from_start,
                layout.delimiter,
                decimal,
                date_format,
            )
        elif has_header:
            self._names = tuple(name or f"column_{n}" for n, name in enumerate(layout.header, 1))
            if repeated := [name for name, count in Counter(self._names).items() if count > 1]:
                raise self._twice(repeated[0])

    def read(self) -> None:
        context, text = self._context, self._text
        file_range = context.file_range
        size = file_range.file.size
        lines_above = self._layout.lines_above
        start, end = 0, size
        boundaries = RecordBoundaries(text, file_range.file, self._layout.dialect)
        if not self._layout.delimiter.isascii():
            # Boundaries are looked for in bytes, so the first range's task reads all the file.
            if file_range.start:
                return
        elif (file_range.start, file_range.end) != (0, size):
            body = 0
            for _ in range(lines_above):
                body = text.line_start(body + 1)
            start = max(text.line_start(file_range.start, file_range.end), body)
            if body < start < file_range.end:
                start = boundaries.record_start(start)
            if start >= file_range.end:
                return
            context.origin = 0 if start == body else start
            end = text.line_start(file_range.end)
            lines_above = 0
        first_line = 1 if context.origin else self._layout.lines_above + 1
        detector = None
        if not self._is_escape_known:
            detector = EscapeDetector(context, self._layout.delimiter, self._places)
        parser = RowParser(context, self._layout.dialect, first_line, detector, self._tidy_parser())
        for rows in parser.rows_in(_below(text.lines(start, end, keep_ends=True), lines_above)):
            self._emit(rows)
        if parser.is_inside_a_record and end < size:
            start, end = end, boundaries.end_of_open_record(end)
            for rows in parser.rows_in(text.lines(start, end, keep_ends=True)):
                self._emit(rows)
        context.last_line = parser.finish()
        boundaries.remember(end)
        if detector is not None and detector.open_since is not None and end < size:
            self._look_for_next_quote(detector, end)

    def _tidy_parser(self) -> CsvParser | None:
        delimiter, _, is_spaced = self._layout.dialect
        if not delimiter.isascii() or delimiter == "\\":
            return None
        return CsvParser(delimiter, is_spaced, self._layout.width, self._names)

    def _look_for_next_quote(self, detector: EscapeDetector, start: int) -> None:
        """Check the first quote past this range, since the next task cannot know what led to it."""
        end = self._text.line_start(start + LIMITS.record_bytes)
        for lines in self._text.lines(start, end, keep_ends=True):
            detector.check_next_quote("".join(lines))
            if detector.open_since is None:
                break

    def _emit(self, rows: Rows) -> None:
        records = None
        if rows.are_tidy and self._converter is None:
            records = rows.cells
            add_partition(records, self._partition)
        elif rows.are_tidy or (not self._text.may_be_invalid and self._are_regular(rows.cells)):
            with suppress(BadCell):
                records = self._records(rows.cells)
        if records is not None:
            self._context.emit(records, lambda at: rows.line_numbers[at], text_at=rows.text_at)
            return
        lines = zip(rows.line_numbers, rows.cells, strict=False)
        for is_filled, run in itertools.groupby(lines, lambda at: self._is_a_record(at, rows)):
            if not is_filled:  # counted in their place, since the job may end before them
                self._context.meter.empty_rows += sum(1 for _ in run)
                continue
            for problem, group in itertools.groupby(run, lambda item: self._problem_of(item[1])):
                self._emit_batch(list(group), problem, rows)

    def _is_a_record(self, numbered: tuple[int, Row], rows: Rows) -> bool:
        """Whether a row counts. An empty one does if it is whole, and quoted or a job's output."""
        line, row = numbered
        if "".join(row).strip():
            return True
        is_bare = not rows.text_at(line).strip(f"{self._layout.delimiter} \t")
        is_meant = not is_bare or self._context.file.written_as == "csv"
        return is_meant and self._problem_of(row) is None

    def _emit_batch(self, batch: list[tuple[int, Row]], problem: str | None, rows: Rows) -> None:
        """Emit rows, or reject them for `problem`. A bad cell is found by halving the rows."""
        if problem is None:
            try:
                records = self._records([row for _, row in batch])
            except BadCell as error:
                if len(batch) > 1:
                    self._emit_batch(batch[: len(batch) // 2], None, rows)
                    self._emit_batch(batch[len(batch) // 2 :], None, rows)
                    return
                if isinstance(error, AmbiguousCell):
                    raise self._context.error(batch[0][0], str(error)) from None
                problem = str(error)
            else:
                self._context.emit(records, lambda at: batch[at][0], text_at=rows.text_at)
                return
        for line, _ in batch:
            text = rows.text_at(line)
            may_be_escaped = ESCAPED_QUOTE in text and not self._is_escape_known
            message = f"{problem}. {WHICH_ESCAPE}" if may_be_escaped else problem
            self._context.reject(line, message, text)

    def _are_regular(self, rows: list[Row]) -> bool:
        if not set(map(len, rows)) <= {self._layout.width}:
            return False
        first_cells = map(operator.itemgetter(0), rows)
        return all(map(str.strip, first_cells)) or all(map(str.strip, map("".join, rows)))

    def _problem_of(self, row: Row) -> str | None:
        width = self._layout.width
        padding = self._layout.padding
        if self._text.is_invalid("".join(row)):
            return not_valid(self._context.encoding)
        if width <= len(row) <= width + padding and not "".join(row[width:]).strip():
            return None
        if width < len(row) <= self._layout.header_cells:
            unnamed = "has a cell under no name. Name its column, or pick with Csv(columns=...)"
            return None if self._converter else unnamed
        cells = "1 cell" if len(row) == 1 else f"{len(row)} cells"
        return (
            f"has {cells}, but line {self._layout.header_line} "
            f"has {width}. Fix the row; a cell that holds {self._layout.delimiter!r} needs quotes"
        )

    def _records(self, rows: list[Row]) -> list[Any]:
        if self._converter is not None:
            return self._converter.records(rows)
        if self._names is not None:
            records = dict_maker(self._names)(rows)
            add_partition(records, self._partition)
            return records
        return [row[: self._layout.width] for row in rows]

    def _rows_from_start(self) -> Iterator[Row]:
        context = self._context
        layout = self._layout
        with context.opener.open(context.file) as raw:
            lines = TextReader(context, raw).lines(0, context.file.size, keep_ends=True)
            parser = RowParser(context, layout.dialect, layout.lines_above + 1)
            for rows in parser.rows_in(_below(lines, layout.lines_above)):
                yield from (row for row in rows.cells if self._problem_of(row) is None)

    def _named_places(self, columns: Sequence[Column]) -> dict[str, int]:
        header = self._layout.header
        places = {}
        for name in (column.name for column in columns):
            if len(found := places_of(name, header)) > 1:
                raise self._twice(name)
            if found:
                places[name] = found[0]
            elif name not in self._partition:
                remedy = "If the file has no header, write Csv(header=False)"
                if name in partition_of(self._context.file):
                    remedy = f"For the folder {name}=..., name a folder above it, or quote the glob"
                raise self._context.error(
                    self._layout.header_line,
                    f"has no column {name!r}. It has: {', '.join(map(brief, header[:50]))}. "
                    + remedy,
                )
        return places

    def _first_places(self, columns: Sequence[Column]) -> dict[str, int]:
        """Place the columns in order. Those of the partition are in a row only if it has room."""
        width = self._layout.width
        names = [column.name for column in columns]
        if len(names) > width:
            names = [name for name in names if name not in self._partition]
        if len(names) > width:
            problem = f"has {width} cells, but columns names {len(names)}"
            raise self._context.error(self._layout.header_line, problem)
        return {name: at for at, name in enumerate(names)}

    def _twice(self, name: str) -> Exception:
        return self._context.error(
            self._layout.header_line,
            f"has two columns named {brief(name)}. "
            "Rename one, or pick others with Csv(columns=...)",
        )


def _below(batches: Iterable[list[str]], lines_above: int) -> Iterator[list[str]]:
    for lines in batches:
        yield lines[lines_above:]
        lines_above = max(lines_above - len(lines), 0)
