"""The reference kernel's rows of text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.kernel.sinks import Sink
from cartwheel.engine.kernel.text_cells import cell_bytes, flattened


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
