"""Writes Parquet, by pyarrow. A chunk is stored as Arrow arrays, in the types known so far."""

import functools
import importlib
from dataclasses import replace
from typing import Any, BinaryIO

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel import arrow_values, columns_of
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.tables import arrow_columns
from cartwheel.engine.tables.arrow_types import arrow_schema, arrow_type, from_arrow, pyarrow
from cartwheel.engine.tables.column_types import struct_of
from cartwheel.engine.tables.inference import inferred_type
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import Observed, observe_type
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.rows import RowWriter, by_name
from cartwheel.model.limits import MiB

_ROW_GROUP_BYTES = 32 * MiB
# Each batch costs memory beyond its own bytes.
_BATCHES_PER_ROW_GROUP = 4096


class ArrowWriter(RowWriter):
    """Gathers Arrow batches of the output's schema, in `batches`."""

    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        if options.chunk_names is not None:  # a stored batch may turn out not to fit
            options = replace(options, columns=(), declared=struct_of(options.schema))
        super().__init__(file, options, begins_file)
        self._columns = struct_of(self.schema)
        self.arrow_schema = arrow_schema(self._columns)
        self.batches: list[Any] = []

    def write_rows(self, rows: list[Row]) -> None:
        cells = columns_of(rows, list(self.schema))
        self.add(list(map(arrow_columns.array_of, cells, self.schema.values())))

    def write_batch(self, batch: Any) -> bool:
        if (fitting := arrow_columns.conformed(batch, self._columns)) is None:
            return False
        if self.options.chunk_names is None:  # then it may share memory that the plugin reuses
            fitting = arrow_columns.deserialized(arrow_columns.serialized(fitting))
        self.add(fitting.columns)
        return True

    @classmethod
    def packed(
        cls, rows: list[Row], columns: dict[ColumnId, Observed], options: WriterOptions
    ) -> Any:
        ids, batch, lists = arrays_of(rows, columns)
        return ids, arrow_columns.serialized(batch), lists

    @classmethod
    def divided(cls, chunk: Any, spans: list[tuple[int, int]]) -> list[Any]:
        if isinstance(chunk, bytes):
            batch = arrow_columns.deserialized(chunk)
            return [arrow_columns.serialized(batch[start:end]) for start, end in spans]
        ids, data, lists = chunk
        return [
            (ids, arrays, {id: cells[start:end] for id, cells in lists.items()})
            for arrays, (start, end) in zip(cls.divided(data, spans), spans, strict=True)
        ]

    def write_packed(self, chunk: Any, length: int) -> None:
        if isinstance(chunk, bytes):
            self.named_rows.add_batch(arrow_columns.deserialized(chunk))
            return
        ids, data, lists = chunk
        names, schema = self.options.chunk_names or {}, self.schema
        stored = dict(zip(ids, arrow_columns.deserialized(data).columns, strict=True))
        if len({names[id] for id in (*ids, *lists)}) < len(ids) + len(lists):
            lists |= {id: arrow_values(stored.pop(id)) for id in ids}
        arrays = {names[id]: arrow_columns.retyped(stored[id], schema[names[id]]) for id in stored}
        for name, cells in by_name(list(lists), list(lists.values()), names, empty=None).items():
            arrays[name] = arrow_columns.array_of(cells, schema[name])
        nulls = pyarrow().nulls
        self.add(
            [arrays[n] if n in arrays else nulls(length, arrow_type(schema[n])) for n in schema]
        )

    def add(self, arrays: list[Any]) -> None:
        self.batches.append(pyarrow().record_batch(arrays, schema=self.arrow_schema))


class ParquetWriter(ArrowWriter):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        _check_types(self.arrow_schema)
        self._writer = _parquet().ParquetWriter(file, self.arrow_schema, write_page_checksum=True)
        self._batched_bytes = 0

    def add(self, arrays: list[Any]) -> None:
        super().add(arrays)
        self._batched_bytes += self.batches[-1].get_total_buffer_size()
        if self._batched_bytes >= _ROW_GROUP_BYTES or len(self.batches) >= _BATCHES_PER_ROW_GROUP:
            self._end_row_group()

    def finish(self) -> None:
        super().finish()
        self._end_row_group()
        self._writer.close()

    def _end_row_group(self) -> None:
        table = pyarrow().Table.from_batches(self.batches, self.arrow_schema)
        if len(table):
            self._writer.write_table(table)
        self.batches = []
        self._batched_bytes = 0


def _parquet() -> Any:
    return importlib.import_module("pyarrow.parquet")


def arrays_of(
    rows: list[Row], columns: dict[ColumnId, Observed]
) -> tuple[list[ColumnId], Any, dict[ColumnId, list[Any]]]:
    """Return a batch's ids and the batch, in the types known so far, and the columns of dicts.

    Those stay as they are, since only the output's type says if they are structs or maps.
    """
    ids = [id for id, seen in columns.items() if seen.kinds]
    lists = dict(zip(ids, columns_of(rows, ids), strict=True))
    arrays = {
        id: arrow_columns.array_of(lists.pop(id), inferred_type(columns[id], "").or_none())
        for id in ids
        if not has_dicts(columns[id])
    }
    batch = pyarrow().record_batch(list(arrays.values()), names=[""] * len(arrays))
    return list(arrays), batch, lists


def has_dicts(seen: Observed) -> bool:
    return "dict" in seen.kinds or any(map(has_dicts, seen.parts.values()))


def observed_columns(schema: Any, *, may_be_null: bool) -> dict[str, Observed]:
    """Describe the columns of a batch that a job has emitted."""
    _check_types(schema)
    return {field.name: observe_type(from_arrow(field), may_be_null) for field in schema}


@functools.lru_cache(1)  # a task may write thousands of parts
def _check_types(schema: Any) -> None:
    arrow = pyarrow()
    for field in schema:
        try:
            _parquet().ParquetWriter(arrow.BufferOutputStream(), arrow.schema([field])).close()
        except (arrow.ArrowException, OSError):
            raise PluginError(
                f"Parquet cannot hold the column {brief(field.name)}, of type {field.type}. Cast it"
            ) from None
