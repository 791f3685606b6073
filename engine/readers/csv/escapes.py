"""Stops at a CSV file that escapes its quotes with backslashes, if the user has not said so.

A backslash before a quote proves nothing: "C:\\dir\\" is a sound cell. It takes a quote that is out
of place after one, or a file that Spark has named.
"""

import re
from collections.abc import Sequence

from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.readers.csv.dialect import Dialect
from cartwheel.model.job.inputs import InputFile

ESCAPED_QUOTE = '\\"'
WHICH_ESCAPE = (
    'If a backslash escapes quotes, as in Spark\'s files, write Csv(escape="\\\\"). '
    "If quotes are only ever doubled, write Csv(escape='\"')"
)
_SPARKS_PART = re.compile(r"(.*/)?part-\d+-[^/]*[0-9a-f]{12}[^/]*[-.]c\d{3}\.[^/]+")


def is_named_by_spark(file: InputFile) -> bool:
    return _SPARKS_PART.fullmatch(file.source) is not None


class EscapeDetector:
    """Watches a file's lines, and fails once they prove to have backslash escapes.

    `open_since` is the line of a \\" that ended a cell, until the next quote shows if it did.
    `wanted` are the places of the cells that the job takes, unless it takes all.
    """

    def __init__(self, context: ReadContext, delimiter: str, wanted: Sequence[int] = ()) -> None:
        self.wanted = wanted
        self._context = context
        self._is_sparks = is_named_by_spark(context.file)
        self._dialect = dialect = Dialect(delimiter)
        ends = dialect.cell_ends
        inside = dialect.inside_quotes
        self._sound_cells = re.compile(rf'(?:(?: *+"{inside}" *+|[^"{ends}]*+)[{ends}])*+')
        self._cell = re.compile(rf'(?P<quoted> *+"{inside}")?[^{ends}]*+.?', re.DOTALL)
        # It ends a cell, and the next quote does not come straight after a separator.
        self._doubtful_quote = re.compile(rf'\\"(?=[{ends}][^"]*+(?:\Z|(?<![{ends}])"))')
        self._stray_quote = re.compile(rf'\\"|[^{ends} ] *+"[{ends}]')
        self.open_since: int | None = None

    def check(self, records: list[str], first_line: int) -> None:
        """Check the lines of whole records."""
        text = "".join(records)
        self.check_next_quote(text)
        if "\\" not in text or (ESCAPED_QUOTE not in text and not self._is_sparks):
            return
        at = self._sparks_escape(text) if self._is_sparks else self._misfit(text)
        if at is not None:
            raise self._error(first_line + line_ends_in(text[:at]))
        for ending in self._doubtful_quote.finditer(text):
            quote = text.find('"', ending.end())
            if quote < 0:
                self.open_since = first_line + line_ends_in(text[: ending.start()])
            elif self._is_stray(text[ending.end() : quote + 2]):
                raise self._error(first_line + line_ends_in(text[: ending.start()]))

    def is_sound(self, lines: list[str]) -> bool:
        """Whether every quote is in place, if backslashes mean nothing."""
        return self._sound_cells.fullmatch("".join(lines)) is not None

    def check_next_quote(self, text: str) -> None:
        if self.open_since is not None and (quote := text.find('"')) >= 0:
            if self._is_stray(text[: quote + 2]):
                raise self._error(self.open_since)
            self.open_since = None

    def _is_stray(self, up_to_a_quote: str) -> bool:
        """Whether the last quote closes a cell or is escaped, where it could only open one."""
        return self._stray_quote.search(up_to_a_quote) is not None

    def _sparks_escape(self, text: str) -> int | None:
        cells = self._dialect.quoted_cells.finditer(text)
        return next((c.start() for c in cells if ESCAPED_QUOTE in c[0] or "\\\\" in c[0]), None)

    def _misfit(self, text: str) -> int | None:
        """Return where a cell with unsound quotes begins, if it or its line has a \\" by then."""
        start = len(text) if self._dialect.is_tidy(text) else 0
        while (sound := self._sound_cells.match(text, start)) and sound.end() < len(text):
            cell = self._cell.match(text, sound.end())
            assert cell is not None
            before = sound[0][max(map(sound[0].rfind, "\r\n")) + 1 :]
            if ESCAPED_QUOTE in before or (cell["quoted"] and ESCAPED_QUOTE in cell[0]):
                return cell.start()
            start = cell.end()
        return None

    def _error(self, line: int) -> Exception:
        return self._context.error(line, f"has a backslash in a quoted cell. {WHICH_ESCAPE}")


def line_ends_in(text: str) -> int:
    return text.count("\n") + text.count("\r") - text.count("\r\n")
