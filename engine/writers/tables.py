"""Writes pairs as CSV, JSON Lines or Parquet."""

import importlib
import json
import re
from typing import IO, Any

from cartwheel.engine.errors import PluginError, brief, note_place
from cartwheel.engine.kernel.text_cells import cell_text, json_bytes, jsonable
from cartwheel.engine.writers.arrow_types import arrow_type, plain
from cartwheel.engine.writers.schema import Namer, Shape, converted, named_cells
from cartwheel.model.execution.layout import Layout
from cartwheel.model.limits import KiB, MiB

_TEXT_BYTES = 256 * KiB
_BATCH_BYTES = 1 * MiB
_ROW_GROUP_BYTES = 32 * MiB
# More than `csv` quotes: a reader may drop spaces at a cell's edge, or guess that ' quotes.
_NEEDS_QUOTES = re.compile(r"""["',;|#\t\r\n\ufeff]|^ | $""")
_UNFIT = (ValueError, OverflowError, TypeError)
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def _within(shape: Shape, row: dict[str, Any]) -> dict[str, Any]:
    if not row.keys() <= shape.keys():
        raise PluginError(
            f"a row has the column {min(row.keys() - shape.keys())!r}, which it did not have when "
            "the columns were found. Make the plugin deterministic, and submit it anew"
        )
    return row


class _LineWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._pending = file, bytearray()

    def _add(self, line: bytes) -> None:
        self._pending += line + b"\n"
        if len(self._pending) >= _TEXT_BYTES:
            self.finish()

    def finish(self) -> None:
        self._file.write(bytes(self._pending))
        self._pending.clear()


class JsonLinesWriter(_LineWriter):
    def __init__(self, file: IO[bytes], namer: Namer) -> None:
        super().__init__(file)
        self._namer = namer

    def write(self, key: Any, value: Any) -> None:
        if (row := self._namer.named_cells(key, value)) is not None:
            self._add(json_bytes(_to_json(converted(jsonable, row))))


class CsvWriter(_LineWriter):
    def __init__(
        self,
        file: IO[bytes],
        columns: tuple[str, ...],
        layout: Layout,
        shape: Shape,
        has_header: bool,
    ) -> None:
        super().__init__(file)
        self._columns, self._layout, self._shape = columns, layout, shape
        if has_header:
            self._add_cells(list(shape))

    def write(self, key: Any, value: Any) -> None:
        row = _within(self._shape, named_cells(key, value, self._columns, self._layout))
        texts = converted(cell_text, row)
        self._add_cells([texts.get(name, "") for name in self._shape])

    def _add_cells(self, cells: list[str]) -> None:
        quoted = [_quoted(cell) if _NEEDS_QUOTES.search(cell) else cell for cell in cells]
        if not "".join(quoted).strip():
            # Readers pass over a blank row. One cell will do: Polars takes "" for text, not null.
            quoted[0] = _quoted(cells[0])
        self._add(",".join(quoted).encode())


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'


class ParquetWriter:
    def __init__(
        self, file: IO[bytes], columns: tuple[str, ...], layout: Layout, shape: Shape
    ) -> None:
        self._arrow = importlib.import_module("pyarrow")
        self._columns, self._layout = columns, layout
        self._schema = self._arrow.schema({name: arrow_type(kind) for name, kind in shape.items()})
        self._writer = importlib.import_module("pyarrow.parquet").ParquetWriter(
            file, self._schema, write_page_checksum=True
        )
        self._shape = shape
        self._rows: list[dict[str, Any]] = []
        self._batches: list[Any] = []
        self._batch_rows, self._batched_bytes = 1, 0

    def write(self, key: Any, value: Any) -> None:
        row = _within(self._shape, named_cells(key, value, self._columns, self._layout))
        self._rows.append({name: plain(cell) for name, cell in row.items()})
        if len(self._rows) >= self._batch_rows:
            self._end_batch()
            if self._batched_bytes >= _ROW_GROUP_BYTES:
                self._end_row_group()

    def finish(self) -> None:
        self._end_batch()
        self._end_row_group()
        self._writer.close()

    def _end_batch(self) -> None:
        try:
            batch = self._arrow.RecordBatch.from_pylist(self._rows, self._schema)
        except _UNFIT as error:
            failure = PluginError(f"a value does not fit its Parquet column ({error})")
            note_place(failure, self._first_unfit())
            raise failure from None
        fitting = _BATCH_BYTES * len(self._rows) // max(batch.nbytes, 1)
        self._batch_rows = max(min(fitting, 2 * self._batch_rows, 4096), 1)
        self._batches.append(batch)
        self._rows, self._batched_bytes = [], self._batched_bytes + batch.nbytes

    def _first_unfit(self) -> str:
        """The pair that was added last only filled the batch, and is not to blame."""
        for row in self._rows:
            for name, cell in row.items():
                try:
                    self._arrow.array([cell], self._schema.field(name).type)
                except _UNFIT:
                    return f"in column {brief(name)} of the row {brief(row)}"
        return "among the last rows"

    def _end_row_group(self) -> None:
        if len(table := self._arrow.Table.from_batches(self._batches, self._schema)):
            self._writer.write_table(table)
        self._batches, self._batched_bytes = [], 0
