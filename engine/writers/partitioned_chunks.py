"""Stores a partitioned table's rows in chunks of one partition each.

The chunks are shuffled by the partition's values, so one task writes each partition, a file at a
time. Nothing here depends on the table that is there, or on what other tasks find.
"""

import pickle
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from cartwheel.engine.api.shuffle_spec import Reduction
from cartwheel.engine.api.user_function import UserFunction
from cartwheel.engine.errors import PartitionError, PluginError, note_place
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.tables.fitting import described
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import AWARE, Observed
from cartwheel.engine.tables.partition_folders import FOLDER_KINDS, in_utc, partition_folder
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.chunks import ChunkMaker
from cartwheel.engine.writers.rows import StoredChunk
from cartwheel.model.job.tables import TOO_MANY_PARTITIONS
from cartwheel.model.limits import LIMITS

# A partition's value in each of the columns that the table is partitioned by
Values = tuple[Any, ...]

# All rows stop waiting after this many of the kernel's lists, each of which has about 1 MiB.
_LISTS_HELD = 8
# Fewer rows than this are not worth packing. If they fill a list, they are too large to hold.
_FEW_ROWS = 32


@dataclass(frozen=True)
class PartitionsFound:
    """The partitions that a task had rows for."""

    # Each id that it met, and the partition column that it took that for, or ""
    columns: tuple[tuple[ColumnId, str], ...]
    # The journal has these for every task.
    compressed: bytes

    def values(self) -> list[Values]:
        values: list[Values] = pickle.loads(zlib.decompress(self.compressed))
        return values


def by_partition() -> Reduction:
    """Return the shuffle that brings each partition's chunks together, in order."""
    return Reduction(Grouping(), UserFunction(_each_chunk))


def _each_chunk(values: Values, chunks: Iterable[StoredChunk]) -> Iterator[tuple[Values, Any]]:
    yield from zip(repeat(values), chunks)


class PartitionedChunkMaker(ChunkMaker):
    """Its chunks lack the partition's columns, whose values are their key."""

    # A partition's rows wait until they are this many, as each chunk has a cost. Waiting for more
    # would let them leave the processor's cache before they are made into text.
    _chunk_rows = 64

    def __init__(self, options: WriterOptions, store: Callable[[Any, StoredChunk], object]) -> None:
        super().__init__(options, store)
        self._taken_for: dict[tuple[ColumnId, str], None] = {}
        self._ids: dict[str, dict[ColumnId, None]] = {name: {} for name in options.partition_by}
        self._partitions: dict[Values, None] = {}
        self._held: defaultdict[Values, list[Row]] = defaultdict(list)
        self._lists_held = 0

    def for_driver(self) -> dict[str, object]:
        columns, values = tuple(self._taken_for), list(self._partitions)
        found = PartitionsFound(columns, zlib.compress(pickle.dumps(values)))
        return super().for_driver() | {repr((columns, values)): found}

    def _note(self, row: Observed, name_of: dict[Any, str]) -> None:
        for id, name in name_of.items():
            if name in self._ids:
                self._ids[name][id] = None
                _check_kinds(row.fields.get(id) or Observed(), name)
            self._taken_for[id, name if name in self._ids else ""] = None
        super()._note(row, name_of)

    def _columns(self) -> dict[ColumnId, Observed]:
        in_folders = {id for ids in self._ids.values() for id in ids}
        return {id: seen for id, seen in super()._columns().items() if id not in in_folders}

    def write(self, rows: list[Row]) -> None:
        self.rows += len(rows)
        cells = (self._take_cells(rows, ids) for ids in self._ids.values())
        of_each = list(zip(*cells, strict=True))
        held = self._held
        for values, row in zip(of_each, rows, strict=True):
            held[values].append(row)
        # Those that have got rows are among both. Hashing the values again takes a while.
        for values in list(held) if len(held) < len(rows) else dict.fromkeys(of_each):
            self._note_partition(values)
            if len(held[values]) >= self._chunk_rows:
                self._store_partition(values)
        self._lists_held += 1
        if self._lists_held >= _LISTS_HELD or len(rows) < _FEW_ROWS:
            self._store_held_rows()

    def flush(self) -> None:
        super().flush()
        self._store_held_rows()

    def _take_cells(self, rows: list[Row], ids: Iterable[ColumnId]) -> list[Any]:
        """Remove a column from the rows, and return it. A row has at most one of its ids."""
        cells: list[Any] = [None] * len(rows)
        for number, id in enumerate(ids):
            own = list(map(dict.pop, rows, repeat(id), repeat(None)))
            if AWARE in self.findings.rows.fields[id].kinds:
                own = list(map(in_utc, own))
            if number:
                own = [b if a is None else a for a, b in zip(cells, own, strict=True)]
            cells = own
        return cells

    def _note_partition(self, values: Values) -> None:
        if values in self._partitions:
            return
        try:
            if len(self._partitions) == LIMITS.partitions:
                raise PartitionError(TOO_MANY_PARTITIONS)
            partition_folder(self.options.partition_by, values, {})
        except PluginError as error:
            # The record that is being mapped is a later one.
            note_place(error, f"among the task's first {self.rows:,} rows")
            raise
        self._partitions[values] = None

    def _store_held_rows(self) -> None:
        for values in list(self._held):
            self._store_partition(values)
        self._lists_held = 0

    def _store_partition(self, values: Values) -> None:
        rows = self._held.pop(values)
        if len(rows) < _FEW_ROWS:
            self._store(values, (len(rows), rows))
        else:
            self._store_rows(values, rows)


def _check_kinds(seen: Observed, name: str) -> None:
    for kind in seen.kinds:
        if kind not in FOLDER_KINDS:
            raise PartitionError(
                f"the column {name!r} holds the {described(seen, kind)}, which cannot name a "
                "partition. Convert it to a str, number, bool, date, time or UUID"
            )
