"""Writes Parquet, by pyarrow."""

import importlib
from typing import Any, BinaryIO

from cartwheel.engine.errors import PluginError, brief, note_place
from cartwheel.engine.writers.arrow_types import arrow_type, kind_of, plain
from cartwheel.engine.writers.base import RowWriter, WriterOptions
from cartwheel.model.limits import MiB

_BATCH_BYTES = 1 * MiB
_MOST_BATCH_ROWS = 4096
_ROW_GROUP_BYTES = 32 * MiB
_CONVERSION_ERRORS = (ValueError, OverflowError, TypeError)


class ParquetWriter(RowWriter):
    convert_cell = staticmethod(kind_of)

    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        self._arrow = importlib.import_module("pyarrow")
        types = {name: arrow_type(kind) for name, kind in options.schema.items()}
        self._schema = self._arrow.schema(types)
        self._writer = importlib.import_module("pyarrow.parquet").ParquetWriter(
            file, self._schema, write_page_checksum=True
        )
        self._rows: list[dict[str, Any]] = []
        self._batches: list[Any] = []
        # Batches start small and grow, since a row may be of any size.
        self._batch_rows = 1
        self._batched_bytes = 0

    def write_row(self, row: dict[str, Any]) -> None:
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
        except _CONVERSION_ERRORS as error:
            failure = PluginError(f"a value does not fit its Parquet column ({error})")
            note_place(failure, self._first_misfit())
            raise failure from None
        fitting = _BATCH_BYTES * len(self._rows) // max(batch.nbytes, 1)
        self._batch_rows = max(min(fitting, 2 * self._batch_rows, _MOST_BATCH_ROWS), 1)
        self._batches.append(batch)
        self._batched_bytes += batch.nbytes
        self._rows = []

    def _first_misfit(self) -> str:
        """Say which cell does not fit. The pair that was added last only filled the batch."""
        for row in self._rows:
            for name, cell in row.items():
                try:
                    self._arrow.array([cell], self._schema.field(name).type)
                except _CONVERSION_ERRORS:
                    return f"in column {brief(name)} of the row {brief(row)}"
        return "among the last rows"

    def _end_row_group(self) -> None:
        table = self._arrow.Table.from_batches(self._batches, self._schema)
        if len(table):
            self._writer.write_table(table)
        self._batches = []
        self._batched_bytes = 0
