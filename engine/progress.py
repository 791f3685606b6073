"""Measures how far a task has come. The task writes, and another thread may read at any time."""

from collections.abc import Callable, Iterator
from operator import length_hint
from typing import ClassVar, TypeVar

T = TypeVar("T")


class Meter:
    # Counted for the whole process, since the code that spills and merges has no meter
    blocks_written: ClassVar[int] = 0

    def __init__(self) -> None:
        self.total_bytes = 0
        self.read_bytes = self.checked_bytes = 0
        # Rows of a CSV file with nothing in any cell, which are passed over
        self.empty_rows = 0
        # The Arrow schemas of the Parquet files that were read, serialized
        self.input_schemas: dict[bytes, None] = {}
        # Each of these grows as records or keys are dealt with.
        self.tallies: list[Callable[[], int]] = []
        # The records of the latest batch that are still to come, and the bytes of each
        self._batch: tuple[Iterator[object], float] = iter(()), 0.0

    def through(self, batch: list[T], size: int) -> Iterator[T]:
        """Iterate over records that took `size` bytes, so that a slow Map shows progress too."""
        records = iter(batch)
        self._batch = records, size / max(len(batch), 1)
        return records

    def fraction(self) -> float:
        records, bytes_each = self._batch
        done = self.read_bytes - length_hint(records) * bytes_each
        return min(max(done / max(self.total_bytes, 1), 0.0), 1.0)

    def steps(self) -> int:
        """Return a number that changes whenever the task gets anywhere."""
        tallied = sum(tally() for tally in self.tallies)
        return self.read_bytes + self.checked_bytes + Meter.blocks_written + tallied
