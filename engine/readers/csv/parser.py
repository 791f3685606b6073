"""Parses lines into rows of cells, by the kernel if they are tidy and else by Python's `csv`."""

import bisect
import csv
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.kernel import CsvParser
from cartwheel.engine.readers.base import TOO_LONG, ReadContext
from cartwheel.engine.readers.csv.dialect import Dialect
from cartwheel.engine.readers.csv.escapes import (
    ESCAPED_QUOTE,
    WHICH_ESCAPE,
    EscapeDetector,
    line_ends_in,
)
from cartwheel.model.limits import LIMITS

Row = list[str]

# Parsed after the last line: it is a row of its own unless a cell is still open.
_PROBE = "."
# Rows take many times the bytes of their lines, and should still be in the cache when mapped.
_BATCH_LINES = 256


@dataclass
class Rows:
    """A batch of parsed rows. `lines` are those they were parsed from, and may go on past them.

    Rows that `are_tidy` are as the kernel's parser gave them: one for each line, and maybe dicts.
    """

    first_line: int
    cells: list[Any]
    lines: list[str]
    are_tidy: bool = False

    @functools.cached_property
    def line_numbers(self) -> Sequence[int]:
        """The line on which each row begins, and then the line after the last row."""
        if self.are_tidy:
            return range(self.first_line, self.first_line + len(self.cells) + 1)
        heights = (_line_ends_in(row) + 1 for row in self.cells)
        return list(itertools.accumulate(heights, initial=self.first_line))

    def text_at(self, line: int) -> str:
        following = self.line_numbers[bisect.bisect(self.line_numbers, line)]
        lines = self.lines[line - self.first_line : following - self.first_line]
        return "".join(lines).rstrip("\r\n")


def parse(lines: list[str], dialect: Dialect, *, strict: bool = False) -> tuple[list[Row], int]:
    """Return the whole rows, and how many lines at the end belong to a row that goes on."""
    if csv.field_size_limit() < 4 * LIMITS.record_bytes:
        csv.field_size_limit(4 * LIMITS.record_bytes)
    reader = csv.reader(
        [*dialect.for_python(lines), _PROBE],
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.is_spaced,
        strict=strict,
    )
    *rows, last = reader
    return rows, 0 if last == [_PROBE] else _line_ends_in(last)


def whole_records(lines: list[str], dialect: Dialect) -> list[str]:
    return lines[: len(lines) - parse(lines, dialect)[1]]


class RowParser:
    """Takes lines in batches, and holds back those of a record that is not yet whole."""

    def __init__(
        self,
        context: ReadContext,
        dialect: Dialect,
        first_line: int,
        detector: EscapeDetector | None = None,
        tidy: CsvParser | None = None,
    ) -> None:
        self._context = context
        self._dialect = dialect
        self._line = first_line
        self._detector = detector
        self._tidy = tidy
        self._held: list[str] = []
        self._held_length = self._next_try = 0

    @property
    def is_inside_a_record(self) -> bool:
        return bool(self._held)

    def rows_in(self, batches: Iterable[list[str]]) -> Iterator[Rows]:
        for lines in itertools.chain.from_iterable(map(_in_pieces, batches)):
            if (cells := self._tidy_rows(lines)) is not None:
                self._line += len(lines)
                yield Rows(self._line - len(lines), cells, lines, are_tidy=True)
                continue
            self._held += lines
            if self._next_try:
                self._held_length += sum(map(len, lines))
            # Tries are ever further apart, so that a long record takes linear time.
            if self._held_length >= self._next_try:
                yield self._take()
        if self._held:
            yield self._take()

    def finish(self) -> int:
        """Return the number of the last line."""
        if self._held:
            raise self._unclosed(
                'has a cell that opens with " and is never closed. Close it, or get a whole copy.'
            )
        return self._line - 1

    def _tidy_rows(self, lines: list[str]) -> list[Any] | None:
        is_in_doubt = self._detector is not None and self._detector.open_since is not None
        if self._tidy is None or self._held or is_in_doubt:
            return None
        return self._tidy.tidy_rows(lines)

    def _take(self) -> Rows:
        cells, open_lines = parse(self._held, self._dialect)
        rows = Rows(self._line, cells, self._held)
        taken = len(self._held) - open_lines
        if self._detector is not None:
            self._detector.check(self._to_check(rows, taken, self._detector.wanted), self._line)
        if cells and _line_ends_in(cells[0]):
            self._check_size(self._held[: _line_ends_in(cells[0]) + 1])
        self._line = self._line + taken
        self._held = self._held[taken:]
        self._check_size(self._held)
        self._held_length = sum(map(len, self._held))
        self._next_try = min(2 * self._held_length, LIMITS.record_bytes + 1)
        return rows

    def _to_check(self, rows: Rows, taken: int, wanted: Sequence[int]) -> list[str]:
        """Return the lines, blanking those whose wanted cells do not depend on escapes."""
        lines = rows.lines[:taken]
        if wanted and "\\" in "".join(lines):
            for row, (start, end) in zip(
                rows.cells, itertools.pairwise(rows.line_numbers), strict=True
            ):
                at = start - rows.first_line
                line = lines[at]
                if end - start == 1 and "\\" in line and self._is_same_escaped(line, row, wanted):
                    lines[at] = "\n"
        return lines

    def _is_same_escaped(self, line: str, row: Row, wanted: Sequence[int]) -> bool:
        others = parse([line], self._dialect._replace(has_escapes=True))[0]
        if not (others and len(others[0]) == len(row) > max(wanted)):
            return False
        return all(others[0][place] == row[place] for place in wanted)

    def _check_size(self, lines: list[str]) -> None:
        """Limit a record's size in bytes, which is what the search for boundaries counts."""
        encoding = self._context.encoding
        if len("".join(lines).encode(encoding, "replace")) > LIMITS.record_bytes:
            raise self._unclosed(f'{TOO_LONG}. Is a " not closed?')

    def _unclosed(self, problem: str) -> Exception:
        if self._detector is not None and ESCAPED_QUOTE in "".join(self._held):
            problem += f" {WHICH_ESCAPE}"
        return self._context.error(self._line, problem)


def _in_pieces(lines: list[str]) -> Iterator[list[str]]:
    return (lines[at : at + _BATCH_LINES] for at in range(0, len(lines), _BATCH_LINES))


def _line_ends_in(row: Row) -> int:
    return line_ends_in(" ".join(row))
