"""Divides a Parquet table's rows among its partitions in Arrow, with no Python call for a row."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cartwheel.engine.kernel import arrow_values
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.tables.arrow_columns import serialized
from cartwheel.engine.tables.arrow_types import compute, pyarrow
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import Observed
from cartwheel.engine.tables.partition_folders import in_utc
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.parquet import arrays_of, has_dicts
from cartwheel.engine.writers.partitioned_chunks import PartitionedChunkMaker, Values
from cartwheel.engine.writers.rows import StoredChunk, in_slices
from cartwheel.model.limits import MiB

_HELD_BYTES = 16 * MiB
# Each batch costs memory beyond its own bytes.
_HELD_BATCHES = 1024


class PartitionedArrays(PartitionedChunkMaker):
    """Makes arrays of rows while those are in the cache, and holds the arrays instead."""

    _chunk_rows = 1024  # A chunk of arrays costs far more than one of text.

    def __init__(self, options: WriterOptions, store: Callable[[Any, StoredChunk], object]) -> None:
        super().__init__(options, store)
        self._batches: list[Any] = []
        self._batch_ids: list[ColumnId] = []
        self._batched_bytes = 0

    def write(self, rows: list[Row]) -> None:
        seen = self.findings.rows.fields
        if any(len(ids) != 1 for ids in self._ids.values()) or any(map(has_dicts, seen.values())):
            self._store_batches()
            super().write(rows)
            return
        self._store_held_rows()
        self.rows += len(rows)
        for some in in_slices(rows, len(seen)):
            ids, batch, _ = arrays_of(some, seen)
            if self._batches and (ids, batch.schema) != (self._batch_ids, self._batches[0].schema):
                self._store_batches()
            if not ids:  # A batch with no columns has no length.
                self._note_partition(values := (None,) * len(self._ids))
                self._store(values, (len(some), [{}] * len(some)))
                continue
            self._batch_ids = ids
            self._batches.append(batch)
            self._batched_bytes += batch.get_total_buffer_size()
            if self._batched_bytes >= _HELD_BYTES or len(self._batches) >= _HELD_BATCHES:
                self._store_batches()

    def flush(self) -> None:
        super().flush()
        self._store_batches()

    def takes_whole(self, batch: Any) -> bool:
        has_only_folders = len(batch) and self._ids.keys() >= set(batch.schema.names)
        return not has_only_folders and super().takes_whole(batch)

    def _store_batches(self) -> None:
        if not self._batches:
            return
        batch = pyarrow().concat_batches(self._batches)
        self._batches, self._batched_bytes = [], 0
        in_folders = [next(iter(ids)) for ids in self._ids.values()]
        others = [id for id in self._batch_ids if id not in in_folders]
        for values, length, data in self._divided(batch, self._batch_ids, in_folders):
            self._store(values, (length, (others, data, {})))

    def _store_batch(self, batch: Any) -> None:
        self._store_held_rows()
        self._store_batches()
        for name, array in zip(batch.schema.names, batch.columns, strict=True):
            self.findings.rows.fields[name].has_none |= array.null_count > 0
        for values, length, data in self._divided(batch, batch.schema.names, list(self._ids)):
            self._store(values, (length, data))

    def _observed_columns(self, schema: Any) -> dict[str, Observed]:
        """Only a null that is there may keep a batch out of a table that allows none."""
        columns = super()._observed_columns(schema)
        for seen in columns.values():
            seen.has_none = False
        return columns

    def _divided(
        self, batch: Any, ids: Sequence[ColumnId], in_folders: Sequence[ColumnId]
    ) -> Iterator[tuple[Values, int, bytes]]:
        """Yield each partition's values, its number of rows, and their other columns."""
        arrays = dict(zip(ids, batch.columns, strict=True))
        keys = [_plain(arrays.get(id, pyarrow().nulls(len(batch)))) for id in in_folders]
        order, ends = _grouped(keys)
        starts = [0, *ends[:-1]]
        firsts = order.take(starts)
        partitions = zip(*(arrow_values(key.take(firsts)) for key in keys), strict=True)
        rest = batch.select([at for at, id in enumerate(ids) if id not in in_folders])
        for cells, start, end in zip(partitions, starts, ends, strict=True):
            self._note_partition(values := tuple(map(in_utc, cells)))
            own = rest.take(order[start:end]) if len(ends) > 1 and rest.num_columns else rest
            yield values, end - start, serialized(own)


def _plain(array: Any) -> Any:
    """Return the array in a form in which Arrow tells equal values from others."""
    types = pyarrow().types
    if types.is_dictionary(array.type):
        return array.dictionary_decode()
    if types.is_decimal(array.type) and array.type.bit_width < 128:
        return array.cast(pyarrow().decimal128(array.type.precision, array.type.scale))
    if types.is_floating(array.type):
        return compute().add(array.cast("float64"), 0.0)  # which makes 0.0 of -0.0
    if types.is_null(array.type):
        return array.cast("bool")
    return getattr(array, "storage", array)


def _grouped(columns: list[Any]) -> tuple[Any, list[int]]:
    """Return the rows' numbers with equal rows together, and where each such group ends."""

    def numbered(array: Any) -> Any:
        return array.dictionary_encode(null_encoding="encode").indices.cast("int64")

    groups, *others = map(numbered, columns)
    for other in others:
        groups = numbered(compute().add(compute().multiply(groups, len(groups)), other))
    order = compute().sort_indices(groups)
    return order, compute().run_end_encode(groups.take(order)).run_ends.to_pylist()
