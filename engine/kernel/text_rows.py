"""The reference kernel's rows of text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeAlias

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.cells import is_batch
from cartwheel.engine.kernel.sinks import Sink
from cartwheel.engine.kernel.text_cells import (
    cell_bytes,
    in_column,
    json_bytes,
    json_text,
)
from cartwheel.model.execution.layout import Layout, parts_of, width_of
from cartwheel.model.limits import LIMITS

# For each part of a tuple: the column where it begins, and the places of its own parts
Places: TypeAlias = "tuple[tuple[int, Places], ...]"

# More than `csv` quotes: a reader may drop spaces at a cell's edge, or guess that ' quotes.
_NEEDS_QUOTES = re.compile(r"""["',;|#\t\r\n\ufeff]|^ | $""")


def places_in(layout: Layout, column: int = 0) -> Places:
    places = []
    for part in parts_of(layout):
        places.append((column, () if part == 1 else places_in(part, column)))
        column += width_of(part)
    return tuple(places)


def too_many_tuples() -> PluginError:
    return PluginError(f"a row may nest at most {LIMITS.key_depth} tuples deep. Emit a list")


def _add_cells(cells: list[Any], item: Any, column: int, places: Places, depth: int) -> None:
    if not isinstance(item, tuple):
        cells += [None] * (column - len(cells)) + [item]
        return
    if depth > LIMITS.key_depth:
        raise too_many_tuples()
    for part, (start, inner) in zip_longest(item, places[: len(item)], fillvalue=(column, ())):
        _add_cells(cells, part, start, inner, depth + 1)


@dataclass
class TextWriter(Sink):
    """Writes TSV rows or, if not `tsv`, unescaped values alone.

    For each way that their tuples nest, `note_shape` gets at least one pair of each `cell_type`
    in each place. Empty cells fill the gaps that a pair leaves among the `places`.
    """

    write: Callable[[bytes], object]
    tsv: bool
    note_shape: Callable[[Any, Any], None] | None = None
    places: Places = ()
    # Gives the rows of an Arrow batch that was emitted under the key ()
    pairs_in_batch: Callable[[Any], Iterable[Any]] | None = None

    def _accept(self, key: Any, value: Any) -> None:
        if self.pairs_in_batch is not None and key == () and is_batch(value):
            self.add_pairs(self.pairs_in_batch(value))
            self.added -= 1  # it counts as its rows
            return
        items: list[Any] = []
        _add_cells(items, (key if self.tsv else (), value), 0, self.places, depth=-1)
        cells = (cell_bytes(item, column) for column, item in enumerate(items, 1))
        self.write(b"\t".join(map(_escaped, cells) if self.tsv else cells) + b"\n")
        if self.note_shape is not None:
            self.note_shape(key, value)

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
