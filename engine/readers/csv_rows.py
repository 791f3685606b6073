"""Lines to rows of cells, by Python's `csv`."""

import csv
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from cartwheel.engine.readers.reading import TOO_LONG, Reading
from cartwheel.model.limits import LIMITS

Row = list[str]

# Parsed after the last line: it is a row of its own unless a cell is still open.
_PROBE = "."


class Rows(NamedTuple):
    first_line: int
    cells: list[Row]

    def line_numbers(self) -> list[int]:
        heights = (_line_ends_in(row) + 1 for row in self.cells[:-1])
        return list(itertools.accumulate(heights, initial=self.first_line))


def parse(lines: list[str], delimiter: str, *, strict: bool = False) -> tuple[list[Row], int]:
    """The whole rows, and how many lines at the end belong to a row that goes on."""
    if csv.field_size_limit() < 4 * LIMITS.record_bytes:
        csv.field_size_limit(4 * LIMITS.record_bytes)
    reader = csv.reader([*lines, _PROBE], delimiter=delimiter, skipinitialspace=True, strict=strict)
    *rows, last = reader
    return rows, 0 if last == [_PROBE] else _line_ends_in(last)


class RowParser:
    """Takes lines in stretches, and holds back those of a record that is not yet whole."""

    def __init__(self, reading: Reading, delimiter: str, first_line: int) -> None:
        self._reading, self._delimiter, self._line = reading, delimiter, first_line
        self._held: list[str] = []
        self._held_length = self._next_try = 0

    @property
    def is_inside_a_record(self) -> bool:
        return bool(self._held)

    def rows_in(self, stretches: Iterable[list[str]]) -> Iterator[Rows]:
        for lines in stretches:
            self._held += lines
            if self._next_try:
                self._held_length += sum(map(len, lines))
            # Tries are ever further apart, so that a long record takes linear time.
            if self._held_length >= self._next_try:
                yield self._take()
        if self._held:
            yield self._take()

    def finish(self) -> int:
        """The number of the last line."""
        if self._held:
            raise self._reading.error(
                self._line,
                'has a cell that opens with " and is never closed. Close it, or get a whole copy',
            )
        return self._line - 1

    def _take(self) -> Rows:
        cells, open_lines = parse(self._held, self._delimiter)
        rows, taken = Rows(self._line, cells), len(self._held) - open_lines
        if cells and _line_ends_in(cells[0]):
            self._check_size(self._held[: _line_ends_in(cells[0]) + 1])
        self._line, self._held = self._line + taken, self._held[taken:]
        self._check_size(self._held)
        self._held_length = sum(map(len, self._held))
        self._next_try = min(2 * self._held_length, LIMITS.record_bytes + 1)
        return rows

    def _check_size(self, lines: list[str]) -> None:
        """In bytes, as the search for borders counts."""
        encoding = self._reading.encoding
        if len("".join(lines).encode(encoding, "replace")) > LIMITS.record_bytes:
            raise self._reading.error(self._line, f'{TOO_LONG}. Is a " not closed?')


@functools.lru_cache
def dict_maker(names: tuple[str, ...]) -> Callable[[Iterable[Any]], list[dict[str, Any]]]:
    """A dict display is twice as fast as dict(zip(...)). The names are not part of its source."""
    items = ", ".join(f"name{at}: row[{at}]" for at in range(len(names)))
    variables = {f"name{at}": name for at, name in enumerate(names)}
    return eval(f"lambda rows: [{{{items}}} for row in rows]", variables)  # type: ignore[no-any-return]


def _line_ends_in(row: Row) -> int:
    text = " ".join(row)
    return text.count("\n") + text.count("\r") - text.count("\r\n")
