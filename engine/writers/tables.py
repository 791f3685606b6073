"""Writes pairs as CSV, JSON Lines or Parquet."""

import importlib
import json
import re
from typing import IO, Any

from cartwheel.engine.blame import PluginError
from cartwheel.engine.kernel.cells import cell_text, jsonable, utf8
from cartwheel.engine.writers.columns import Shape, named_cells
from cartwheel.engine.writers.kinds import arrow_type, plain
from cartwheel.model.limits import KiB, MiB

_TEXT_BYTES = 256 * KiB
_BATCH_BYTES = 1 * MiB
_ROW_GROUP_BYTES = 32 * MiB
# More than `csv` quotes: a reader may drop spaces at a cell's edge, or guess that ' quotes.
_NEEDS_QUOTES = re.compile(r"""["',;|#\t\r\n\ufeff]|^ | $""")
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

    def _add(self, line: str) -> None:
        self._pending += utf8(line + "\n")
        if len(self._pending) >= _TEXT_BYTES:
            self.finish()

    def finish(self) -> None:
        self._file.write(bytes(self._pending))
        self._pending.clear()


class JsonLinesWriter(_LineWriter):
    def __init__(self, file: IO[bytes], columns: tuple[str, ...]) -> None:
        super().__init__(file)
        self._columns = columns

    def write(self, key: Any, value: Any) -> None:
        self._add(_to_json(jsonable(named_cells(key, value, self._columns))))


class CsvWriter(_LineWriter):
    def __init__(
        self, file: IO[bytes], columns: tuple[str, ...], shape: Shape, has_header: bool
    ) -> None:
        super().__init__(file)
        self._columns, self._shape = columns, shape
        if has_header:
            self._add_cells(list(shape))

    def write(self, key: Any, value: Any) -> None:
        row = _within(self._shape, named_cells(key, value, self._columns))
        self._add_cells([cell_text(row.get(name)) for name in self._shape])

    def _add_cells(self, cells: list[str]) -> None:
        quoted = ('"' + c.replace('"', '""') + '"' if _NEEDS_QUOTES.search(c) else c for c in cells)
        self._add(",".join(quoted) or '""')


class ParquetWriter:
    def __init__(self, file: IO[bytes], columns: tuple[str, ...], shape: Shape) -> None:
        self._arrow, self._columns = importlib.import_module("pyarrow"), columns
        self._schema = self._arrow.schema({name: arrow_type(kind) for name, kind in shape.items()})
        self._writer = importlib.import_module("pyarrow.parquet").ParquetWriter(
            file, self._schema, write_page_checksum=True
        )
        self._shape = shape
        self._rows: list[dict[str, Any]] = []
        self._batches: list[Any] = []
        self._batch_rows, self._batched_bytes = 1, 0

    def write(self, key: Any, value: Any) -> None:
        self._rows.append(plain(_within(self._shape, named_cells(key, value, self._columns))))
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
        except (ValueError, OverflowError, TypeError) as error:
            raise PluginError(f"a value does not fit its Parquet column ({error})") from None
        fitting = _BATCH_BYTES * len(self._rows) // max(batch.nbytes, 1)
        self._batch_rows = max(min(fitting, 2 * self._batch_rows, 4096), 1)
        self._batches.append(batch)
        self._rows, self._batched_bytes = [], self._batched_bytes + batch.nbytes

    def _end_row_group(self) -> None:
        if len(table := self._arrow.Table.from_batches(self._batches, self._schema)):
            self._writer.write_table(table)
        self._batches, self._batched_bytes = [], 0
