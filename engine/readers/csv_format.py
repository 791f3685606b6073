"""CSV files, as people really save them."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from cartwheel.engine.blame import InputError, PluginError, brief
from cartwheel.engine.readers.csv_borders import Borders
from cartwheel.engine.readers.csv_cells import AmbiguousCell, BadCell, Cells, Column
from cartwheel.engine.readers.csv_layout import Layout, Unclear, find_layout, spelling_of
from cartwheel.engine.readers.csv_rows import Row, RowParser, Rows, dict_maker
from cartwheel.engine.readers.file_kinds import check_is_text, check_written_as, content_suffix
from cartwheel.engine.readers.reading import InputFormat, Reading
from cartwheel.engine.readers.text import Text, has_seekable_lines, not_valid
from cartwheel.model.files import InputFile
from cartwheel.model.limits import MiB

# The layout is judged by this many lines that are not blank, or by fewer that take this much.
_HEAD_LINES = 100
_HEAD_CHARACTERS = 1 * MiB


class Csv(InputFormat):
    """Each row is a dict of str, named by the header.

    `columns` picks some: a list of names, or a dict from each name to its type. With `header=False`
    it names them in order, and without it a row is a list. What the other arguments state is
    otherwise found out for each file.
    """

    def __init__(
        self,
        columns: Mapping[str, Any] | Sequence[str] | None = None,
        *,
        header: bool = True,
        header_line: int | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> None:
        if isinstance(columns, str) or not (columns is None or columns):
            raise PluginError(f"Csv's columns must be a list or a dict of names: {brief(columns)}")
        if not isinstance(header, bool):
            raise PluginError("Csv's header is True or False. For its place, give header_line")
        if header_line is not None and not (
            header and type(header_line) is int and header_line > 0
        ):
            raise PluginError("Csv's header_line counts from 1, and needs a header")
        if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n.'):
            raise PluginError(f"Csv cannot separate cells by {brief(delimiter)}. Give one like ';'")
        if decimal not in (None, ".", ","):
            raise PluginError(f"Csv's decimal is '.' or ',', not {brief(decimal)}")
        kinds = columns if isinstance(columns, Mapping) else dict.fromkeys(columns or (), str)
        self.columns = [Column.of(name, kind) for name, kind in kinds.items()]
        self.header, self.header_line, self.delimiter = header, header_line, delimiter
        self.decimal, self.date_format = decimal, date_format

    def check(self, file: InputFile) -> None:
        check_is_text(file)
        if not self.header:
            check_written_as(file, "Csv(header=False)", "txt")
        elif not (self.header_line and file.written_as == "txt"):
            check_written_as(file, "Csv()", "csv")
        if (suffix := content_suffix(file)) in ("json", "jsonl", "ndjson"):
            raise InputError(
                f"{file.source} is JSON, by its suffix .{suffix}, which Csv() would misread. "
                "Read it by JsonLines(), or by WholeFiles() if it is one value"
            )

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        return has_seekable_lines(file, encoding)

    def read(self, reading: Reading) -> None:
        if layout := self._layout(reading):
            _Table(self, reading, layout).read()

    def _layout(self, reading: Reading) -> Layout | None:
        text, head = Text(reading), list[str]()
        filled = characters = quotes = 0
        for line in itertools.chain.from_iterable(text.lines(0, reading.file.size, keep_ends=True)):
            head.append(line)
            filled += len(head) >= (self.header_line or 0) and bool(line.strip(' ",;\t\r\n'))
            characters, quotes = characters + len(line), quotes + line.count('"')
            if (filled >= _HEAD_LINES and not quotes % 2) or characters >= _HEAD_CHARACTERS:
                break
        try:
            layout = find_layout(
                head,
                delimiter=self.delimiter,
                has_header=self.header,
                header_line=self.header_line,
                wanted=[column.name for column in self.columns],
            )
        except Unclear as unclear:
            _check_valid(head, text, reading)
            raise reading.error(unclear.line, unclear.problem) from None
        _check_valid(head[: layout.lines_above] if layout else head, text, reading)
        if layout is None and characters >= _HEAD_CHARACTERS:
            raise reading.error(len(head), "is reached without a first row. Is this a CSV file?")
        return layout


def _check_valid(lines: list[str], text: Text, reading: Reading) -> None:
    for number, line in enumerate(lines, 1):
        if text.is_invalid(line):
            raise reading.error(number, not_valid(reading.encoding))


class _Table:
    def __init__(self, format: Csv, reading: Reading, layout: Layout) -> None:
        self._reading, self._layout, self._text = reading, layout, Text(reading)
        self._names: tuple[str, ...] | None = None
        self._cells: Cells | None = None
        if format.columns:
            places = map(self._place_of, format.columns) if format.header else itertools.count()
            self._cells = Cells(
                list(zip(places, format.columns, strict=False)),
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
        reading, text, piece = self._reading, self._text, self._reading.piece
        size, lines_above = piece.file.size, self._layout.lines_above
        start, end = 0, size
        borders = Borders(text, piece.file, self._layout.delimiter)
        if not self._layout.delimiter.isascii():  # borders are looked for in bytes
            if piece.start:
                return
        elif (piece.start, piece.end) != (0, size):
            body = 0
            for _ in range(lines_above):
                body = text.line_start(body + 1)
            start, end = max(text.line_start(piece.start, piece.end), body), piece.end
            if body < start < end:
                start = borders.record_start(start)
            if start >= end:
                return
            reading.origin = 0 if start == body else start
            end, lines_above = text.line_start(end), 0
        first_line = 1 if reading.origin else self._layout.lines_above + 1
        parser = RowParser(reading, self._layout.delimiter, first_line)
        for rows in parser.rows_in(_below(text.lines(start, end, keep_ends=True), lines_above)):
            self._give(rows)
        if parser.is_inside_a_record and end < size:
            rest = text.lines(end, end := borders.end_of_open_record(end), keep_ends=True)
            for rows in parser.rows_in(rest):
                self._give(rows)
        reading.last_line = parser.finish()
        borders.remember(end)

    def _give(self, rows: Rows) -> None:
        line_numbers, records = functools.cache(rows.line_numbers), None
        if not self._text.may_be_invalid and self._are_regular(rows.cells):
            with suppress(BadCell):
                records = self._records(rows.cells)
        if records is not None:
            return self._reading.give(records, lambda index: line_numbers()[index])
        lines = zip(line_numbers(), rows.cells, strict=False)
        filled = [(line, row) for line, row in lines if "".join(row).strip()]
        for problem, group in itertools.groupby(filled, lambda item: self._problem_of(item[1])):
            self._give_stretch(list(group), problem)
        return None

    def _give_stretch(self, stretch: list[tuple[int, Row]], problem: str | None) -> None:
        if problem is None:
            try:
                records = self._records([row for _, row in stretch])
            except BadCell as error:
                if len(stretch) > 1:
                    self._give_stretch(stretch[: len(stretch) // 2], None)
                    return self._give_stretch(stretch[len(stretch) // 2 :], None)
                if isinstance(error, AmbiguousCell):
                    raise self._reading.error(stretch[0][0], str(error)) from None
                problem = str(error)
            else:
                return self._reading.give(records, lambda index: stretch[index][0])
        for line, row in stretch:
            self._reading.reject(line, problem, self._layout.delimiter.join(row))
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
            parser = RowParser(reading, layout.delimiter, layout.lines_above + 1)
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
