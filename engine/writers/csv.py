"""Writes CSV that spreadsheets, pandas, Polars and Spark all read alike."""

import re
from typing import Any, BinaryIO

from cartwheel.engine.kernel.text_cells import cell_text
from cartwheel.engine.writers.base import LineWriter, WriterOptions
from cartwheel.engine.writers.schema import converted

# More than `csv` quotes: a reader may drop spaces at a cell's edge, or guess that ' quotes.
_NEEDS_QUOTES = re.compile(r"""["',;|#\t\r\n\ufeff]|^ | $""")


class CsvWriter(LineWriter):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        if begins_file:
            self._write_cells(list(options.schema))

    def write_row(self, row: dict[str, Any]) -> None:
        texts = converted(cell_text, row)
        self._write_cells([texts.get(name, "") for name in self.options.schema])

    def _write_cells(self, cells: list[str]) -> None:
        quoted = [_quoted(cell) if _NEEDS_QUOTES.search(cell) else cell for cell in cells]
        if not "".join(quoted).strip():
            # Readers skip a blank row. Only one cell is quoted, as Polars takes "" for text.
            quoted[0] = _quoted(cells[0])
        self.write_line(",".join(quoted).encode())


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
