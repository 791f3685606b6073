"""How a CSV file writes its cells, and its lines as Python's `csv` must be given them."""

import io
import re
from typing import NamedTuple


class Dialect(NamedTuple):
    """How cells are separated and quoted.

    With `has_escapes`, a quoted cell has \\" for a quote and \\\\ for a backslash, as in Spark.
    With `is_spaced`, the spaces that begin a cell belong to the separator. Those before an opening
    quote always do.
    """

    delimiter: str
    has_escapes: bool = False
    is_spaced: bool = True

    @property
    def inside_quotes(self) -> str:
        """A pattern for what lies between a cell's quotes."""
        if self.has_escapes:
            return r'[^"\\]*+(?:(?:""|\\[\s\S])[^"\\]*+)*+'
        return r'[^"]*+(?:""[^"]*+)*+'

    @property
    def cell_ends(self) -> str:
        """The characters that end a cell, escaped for a pattern's character class."""
        return re.escape(self.delimiter) + r"\r\n"

    @property
    def quoted_cells(self) -> re.Pattern[str]:
        """A pattern for quoted cells, in text that begins with a record. The last may be open."""
        inside = self.inside_quotes
        return re.compile(
            rf'(?<![^{self.cell_ends}])(?P<spaces> *+)"(?P<inside>{inside})(?P<closing>"?)'
        )

    def for_python(self, lines: list[str]) -> list[str]:
        """Rewrite lines for `csv`, whose `escapechar` would also damage an unquoted C:\\dir."""
        text = "".join(lines)
        if self.has_escapes and "\\" in text:
            text = self.quoted_cells.sub(_with_doubled_quotes, text)
        elif not self.is_spaced and ' "' in text and not self.is_tidy(text):
            text = self.quoted_cells.sub(r'"\g<inside>\g<closing>', text)
        else:
            return lines
        return io.StringIO(text, newline="").readlines()

    def is_tidy(self, text: str) -> bool:
        """Whether all quoted cells lie right between separators. Most files pass, and quickly."""
        ends = self.cell_ends
        cell = rf'(?<![^{ends}])"{self.inside_quotes}"(?=[{ends}])'
        return re.fullmatch(rf'(?:[^"]*+{cell})*+[^"]*+', text) is not None


def _with_doubled_quotes(cell: re.Match[str]) -> str:
    between_backslashes = cell["inside"].split("\\\\")
    inside = "\\".join(part.replace('\\"', '""') for part in between_backslashes)
    return f'"{inside}{cell["closing"]}'
