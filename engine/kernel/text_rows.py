"""The reference kernel's rows of text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.sinks import Sink
from cartwheel.engine.kernel.text_cells import (
    cell_bytes,
    flattened,
    in_column,
    json_bytes,
    json_text,
)

# More than `csv` quotes: a reader may drop spaces at a cell's edge, or guess that ' quotes.
_NEEDS_QUOTES = re.compile(r"""["',;|#\t\r\n\ufeff]|^ | $""")


@dataclass
class TextWriter(Sink):
    """Writes TSV rows or, if not `tsv`, unescaped values alone.

    `note_layout` gets at least one pair of each way that their tuples nest.
    """

    write: Callable[[bytes], object]
    tsv: bool
    note_layout: Callable[[Any, Any], None] | None = None

    def _accept(self, key: Any, value: Any) -> None:
        items = flattened((key, value) if self.tsv else value)
        cells = (cell_bytes(item, column) for column, item in enumerate(items, 1))
        self.write(b"\t".join(map(_escaped, cells) if self.tsv else cells) + b"\n")
        if self.note_layout is not None:
            self.note_layout(key, value)

    def flush(self) -> None:
        """Do nothing, since rows are written as they come."""


def _escaped(cell: bytes) -> bytes:
    cell = cell.replace(b"\\", b"\\\\")
    return cell.replace(b"\t", b"\\t").replace(b"\n", b"\\n").replace(b"\r", b"\\r")


def json_lines(rows: list[dict[str, Any]]) -> bytes:
    """Return a line for each row, which holds one compact JSON object."""
    return b"".join(map(json_line, rows))


def json_line(row: dict[str, Any]) -> bytes:
    members = []
    for name, cell in row.items():
        try:
            members.append(f"{json_text(name)}:{json_text(cell)}")
        except PluginError as error:
            raise in_column(error, name) from None
    return json_bytes("{" + ",".join(members) + "}\n")


def csv_lines(columns: list[list[Any]]) -> bytes:
    """Return the rows of one or more columns, which are equally long.

    Spreadsheets, pandas, Polars and Spark all read them alike.
    """
    return b"".join(map(csv_line, zip(*columns, strict=True)))


def csv_line(row: Iterable[Any]) -> bytes:
    cells = [cell_bytes(cell, column).decode() for column, cell in enumerate(row, 1)]
    quoted = [_quoted(cell) if _NEEDS_QUOTES.search(cell) else cell for cell in cells]
    if not "".join(quoted).strip():
        # Readers skip a blank row. Only one cell is quoted, as Polars takes "" for text.
        quoted[0] = _quoted(cells[0])
    return (",".join(quoted) + "\n").encode()


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
