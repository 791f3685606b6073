"""Works out from a CSV file's first lines what separates its cells, and which row is its header."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cartwheel.engine.errors import brief
from cartwheel.engine.readers.columns import spelling_of
from cartwheel.engine.readers.csv.dialect import Dialect
from cartwheel.engine.readers.csv.parser import Row, Rows, parse, whole_records

DELIMITERS = ",;\t|"
_MOST_TITLES = 20
_STATED_DELIMITER = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\s*')
_NUMBER = re.compile(r"[-+]?[\d.,:/ -]*\d[\d.,:/ -]*")
_WHICH_ROW = "Name the columns, as in Csv(columns=[...]), or the line, as in Csv(header_line={})"


class UnclearLayout(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


@dataclass(frozen=True)
class CsvLayout:
    """Where a file's rows begin, and what they look like.

    They follow `lines_above`. Each has `width` cells, and up to `padding` empty ones more.
    """

    dialect: Dialect
    lines_above: int
    header_line: int
    header: Row
    header_cells: int
    width: int
    padding: int

    @property
    def delimiter(self) -> str:
        return self.dialect.delimiter


@dataclass(frozen=True)
class _Guess:
    layout: CsvLayout
    fitting: int
    misfits: int
    doubt: UnclearLayout | None = None


def find_layout(
    lines: list[str],
    *,
    delimiter: str | None,
    has_escapes: bool,
    has_header: bool,
    header_line: int | None,
    wanted: Sequence[str],
) -> CsvLayout | None:
    """Return the layout of a file that begins with these lines, or None if they hold no row."""
    skipped = (header_line or 1) - 1
    if not skipped and lines and (stated := _STATED_DELIMITER.fullmatch(lines[0])):
        delimiter = delimiter or stated[1]
        skipped = 1
    text = "".join(lines[skipped:])
    # A delimiter that does not occur stands for a file of one column.
    absent = [mark for mark in DELIMITERS if mark not in text][:1]
    guesses = []
    unclosed = 0
    for mark in delimiter or [mark for mark in DELIMITERS if mark in text or mark in absent]:
        sample = _Sample(lines, skipped, Dialect(mark, has_escapes), has_header)
        if sample.rows:
            is_settled = bool(header_line) or not has_header
            guesses.append(sample.guess(0) if is_settled else sample.search(wanted))
        elif not sample.open_lines:
            if header_line and "".join(lines).strip():
                raise UnclearLayout(header_line, "is to be the header, but no row begins there")
            return None
        else:
            unclosed = len(lines) - sample.open_lines + 1
    if unclosed and all(guess.layout.width == 1 for guess in guesses):
        raise UnclearLayout(unclosed, 'has a cell that opens with " and is not closed within 1 MiB')
    layout = _best(guesses, wanted if has_header else None, lines[skipped:])
    shown_by = lines[layout.header_line - 1 : layout.lines_above] if has_header else lines[skipped:]
    is_spaced = _is_spaced("".join(shown_by), layout.dialect, any if has_header else all)
    return replace(layout, dialect=layout.dialect._replace(is_spaced=is_spaced))


def _is_spaced(text: str, dialect: Dialect, enough: Callable[[list[bool]], bool]) -> bool:
    """Whether spaces follow its separators. If not, a space that begins a cell is part of it."""
    bare = dialect.quoted_cells.sub(r'\g<spaces>""', text)
    following = re.findall(rf"{re.escape(dialect.delimiter)}([^{dialect.cell_ends}])", bare)
    return bool(following) and enough([character == " " for character in following])


def _best(guesses: list[_Guess], wanted: Sequence[str] | None, lines: list[str]) -> CsvLayout:
    def merit(guess: _Guess) -> tuple[object, ...]:
        layout = guess.layout
        is_named = bool(wanted) and _has_all(layout.header, wanted or ())
        is_table = layout.width > 1 and guess.fitting >= guess.misfits
        # With no names to go by, a stray separator is more likely a fault than part of a cell.
        is_plausible = guess.fitting >= guess.misfits if is_named else is_table
        return (
            is_named,
            is_plausible,
            is_table or -layout.header_line,
            layout.width > 1,
            guess.doubt is None,
            -guess.misfits if is_table or is_named else 0,
            -layout.header_line,
            is_table and _is_well_quoted(lines, layout.dialect),
        )

    best, *others = sorted(guesses, key=merit, reverse=True)
    if best.doubt:
        raise best.doubt
    if others and best.layout.width > 1 and merit(others[0]) == merit(best):
        one, other = best.layout.delimiter, others[0].layout.delimiter
        raise UnclearLayout(
            best.layout.header_line,
            f"may be separated by {one!r} or by {other!r}. "
            f"Say which, as in Csv(delimiter={other!r})",
        )
    return best.layout


class _Sample:
    """The rows that are not empty, as one delimiter cuts them."""

    def __init__(self, lines: list[str], skipped: int, dialect: Dialect, has_header: bool) -> None:
        self._lines = lines
        self._skipped = skipped
        self._has_header = has_header
        self._dialect = dialect
        self._delimiter = dialect.delimiter
        cells, self.open_lines = parse(lines[skipped:], dialect)
        starts = Rows(skipped + 1, cells, lines[skipped:]).line_numbers
        kept = [index for index, row in enumerate(cells) if "".join(row).strip()]
        if not kept and not has_header:  # rows of quoted empty cells may be all that it has
            kept = [index for index in range(len(cells)) if '"' in lines[starts[index] - 1]]
        self.rows = [cells[index] for index in kept]
        self._spans = [(starts[index], starts[index + 1] - 1) for index in kept]

    def guess(self, index: int) -> _Guess:
        """Return the layout in which this row is the first, and how well the later rows fit."""
        has_header = self._has_header
        first = self.rows[index]
        (line, last_line) = self._spans[index]
        body = self.rows[index + 1 if has_header else index :]
        # A last column may have cells but no name.
        as_long = [row for row in body if len(row) <= len(first)]
        width = max(map(_filled_width, [first, *as_long])) if has_header else len(first)
        trailing = [row for row in [first, *body[:1]] if _filled_width(row) <= width]
        padding = max(map(len, trailing)) - width
        fitting = sum(_filled_width(row) <= width <= len(row) <= width + padding for row in body)
        header = [name.strip() for name in first[:width]] if has_header else []
        above = last_line if has_header else self._skipped
        layout = CsvLayout(self._dialect, above, line, header, len(first), width, max(padding, 0))
        return _Guess(layout, fitting, len(body) - fitting)

    def search(self, wanted: Sequence[str]) -> _Guess:
        """Find the header, which may lie below some titles."""
        top = range(min(len(self.rows), _MOST_TITLES + 1))
        if wanted and (named := [self.guess(n) for n in top if _has_all(self.rows[n], wanted)]):
            return next((guess for guess in named if guess.fitting >= guess.misfits), named[0])
        widths = Counter(len(row) for row in self.rows if _filled_width(row) > 1)
        usual = max(widths, key=widths.__getitem__, default=0)
        # Lines with one cell are titles. So may be others, if they are narrower than the table.
        for index in (n for n in top if _filled_width(self.rows[n]) > 1):
            guess = self.guess(index)
            if not index and guess.fitting >= guess.misfits:
                return replace(guess, doubt=self._doubt_about_first())
            if guess.fitting > guess.misfits and len(self.rows[index]) >= usual - 1:
                return replace(guess, doubt=self._doubt_about(index))
        return self.guess(0)

    def _doubt_about(self, index: int) -> UnclearLayout | None:
        """Doubt a later row as the header, unless the rows above it are clearly titles."""
        rivals = [n for n in range(index) if _filled_width(self.rows[n]) > 1]
        heads_numbers = self._heads_numbers(index)
        is_set_off = self._has_gap_above(index)
        if rivals:
            is_clear = heads_numbers and (is_set_off or all(map(self._is_prose, rivals)))
        else:
            # The cells of a sole column may hold any separator, but commas only as in prose.
            is_bare = self._delimiter == "," and len(self.rows[0]) == 1
            is_phrase = self._delimiter != "|" and " " in self.rows[0][0].strip()
            is_title = is_bare or (is_phrase and self._may_head_a_table(index))
            is_title = is_title and not self._is_prose(index)
            is_clear = heads_numbers or is_set_off or is_title
        if is_clear and not any(map(_is_number, self.rows[index])):
            return None
        return self._either([0, *rivals][-1], index)

    def _doubt_about_first(self) -> UnclearLayout | None:
        """Doubt the first row if two signs say that it is a title. Clean files may show one."""
        if len(self.rows) < 3 or any(map(_is_number, self.rows[1])):
            return None
        cells = self.rows[0][1 : _filled_width(self.rows[0])]
        is_odd = any(_is_number(cell) or not cell for cell in cells)
        signs = [
            is_odd or (self._is_prose(0) and not self._is_prose(1)),
            self._has_gap_above(1) and not self._has_gap_above(2),
            self._heads_numbers(1),
        ]
        return self._either(0, 1) if sum(signs) > 1 else None

    def _is_prose(self, index: int) -> bool:
        return f"{self._delimiter} " in self._lines[self._spans[index][0] - 1]

    def _may_head_a_table(self, index: int) -> bool:
        """Whether it is unlike a sole column's values, which recur and vary in their separators."""
        names, *body = self.rows[index:]
        is_even = all(len(row) > 1 for row in body)
        return is_even and not any(row[at] == names[at] for row in body for at in (0, 1))

    def _has_gap_above(self, index: int) -> bool:
        """Whether a blank line precedes it. A line of "" is a sole column's empty value."""
        between = self._lines[self._spans[index - 1][1] : self._spans[index][0] - 1]
        return any(line.strip() != '""' for line in between)

    def _heads_numbers(self, index: int) -> bool:
        names, *body = self.rows[index:]
        has_names = all(name.strip() and not _is_number(name) for name in names[:-1] or names)
        columns = list(zip(*body, strict=False))[: len(names)]
        return has_names and any(
            all(map(_is_number, column)) and name.strip() and not _is_number(name)
            for name, column in zip(names, columns, strict=False)
        )

    def _either(self, one: int, other: int) -> UnclearLayout:
        line = self._spans[other][0]
        return UnclearLayout(
            self._spans[one][0],
            f"may be the header, or a title above the header {brief(self.rows[other])} "
            f"on line {line}. {_WHICH_ROW.format(line)}",
        )


def _filled_width(row: Row) -> int:
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def _is_number(cell: str) -> bool:
    return len(cell) < 50 and _NUMBER.fullmatch(cell.strip()) is not None


def _has_all(row: Row, wanted: Sequence[str]) -> bool:
    return set(map(spelling_of, row)).issuperset(map(spelling_of, wanted))


def _is_well_quoted(lines: list[str], dialect: Dialect) -> bool:
    try:
        parse(whole_records(lines, dialect), dialect, strict=True)
    except csv.Error:
        return False
    return True
