"""Where a task's pairs go: a run for another stage, rows for the driver, or the job's output.

The code for named columns is imported where it is used, so that other tasks start sooner.
"""

import io
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from cartwheel.engine.compression import compressing
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import BlockWriter, Grouper, Sink, crc32
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.shuffle.merge import (
    SortedRun,
    few_enough,
    merger_of,
    scratch_opener,
    spill,
    write_blocks,
)
from cartwheel.engine.shuffle.run_file import RunWriter, framed
from cartwheel.engine.task.part_types import types_in_part
from cartwheel.engine.writers.base import WriterOptions, writer_for
from cartwheel.model.execution.failures import TOO_MUCH_TO_COLLECT
from cartwheel.model.execution.layout import Spread
from cartwheel.model.execution.results import PackedPart
from cartwheel.model.execution.tasks import ALL_KEYS
from cartwheel.model.job.formats import output_format
from cartwheel.model.limits import LIMITS, MiB

if TYPE_CHECKING:
    from cartwheel.engine.writers.chunks import ChunkMaker

_WRITE_BACK_BYTES = 8 * MiB


class Output:
    """Takes a task's pairs into `sink`. After `finish`, it has what the task reports of them."""

    sink: Sink
    size = checksum = largest_block = records_combined = values = spills = bytes_spilled = 0
    spread = Spread()
    column_types = b""
    packed: Sequence[PackedPart] | None = None

    @property
    def records(self) -> int:
        return self.sink.added

    def finish(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Free the sink now. It refers back to this object, so it would wait for the collector."""
        del self.sink

    def findings(self) -> dict[str, object]:
        """Return what the driver needs to know of its rows, by a text that is equal for repeats."""
        return {}

    def _finish_run(self, run: RunWriter) -> None:
        run.finish()
        self.size, self.checksum = run.size, run.checksum
        self.largest_block = run.largest_block


class SortedOutput(Output):
    """Groups in memory, spills when that is full, and leaves one sorted run."""

    sink: Grouper

    def __init__(self, file: BinaryIO, grouping: Grouping, memory: int, scratch: str) -> None:
        self._file = file
        self._grouping = grouping
        self._memory = memory
        self._scratch = scratch
        self._spills: list[SortedRun] = []
        self.sink = Grouper(grouping, memory, self._spill, scratch_opener(scratch))

    def _spill(self) -> None:
        self._spills.append(spill(self._scratch, self.sink.drain))
        self.spills += 1
        self.bytes_spilled += self._spills[-1].size

    def finish(self) -> None:
        grouping = self._grouping
        fill = self.sink.drain
        if self._spills:
            self._spill()
            runs = few_enough(self._spills, ALL_KEYS, grouping, self._memory, self._scratch)
            fill = merger_of(runs, ALL_KEYS, grouping, self._scratch).copy_to
        run, records = write_blocks(self._file, fill)
        self._finish_run(run)
        self.values = records if grouping.combine and not grouping.aggregator else self.sink.added
        if grouping.aggregator or grouping.combine:
            self.records_combined = max(self.sink.added - records, 0)  # tallies add records


class StoredOutput(Output):
    """Writes a run of pairs in the order they come, for a Data that is used again."""

    def __init__(self, file: BinaryIO) -> None:
        self._run = RunWriter(file)
        self.sink = self._blocks = BlockWriter(self._run.write_block)

    def finish(self) -> None:
        self._blocks.flush()
        self._finish_run(self._run)


class ChunkOutput(Output):
    """Puts an output's rows in a run for the next round to write, and finds their columns."""

    def __init__(self, run: Output, options: WriterOptions) -> None:
        self._run = run
        self._chunks = _chunk_maker_for(options)(options, run.sink.add)
        self.sink = self._chunks.sink()

    @property
    def records(self) -> int:
        return self._chunks.rows

    def finish(self) -> None:
        self._chunks.flush()
        run = self._run
        run.finish()
        self.size, self.checksum, self.largest_block = run.size, run.checksum, run.largest_block
        self.values, self.spills, self.bytes_spilled = run.values, run.spills, run.bytes_spilled

    def findings(self) -> dict[str, object]:
        return self._chunks.for_driver()

    def close(self) -> None:
        super().close()
        self._run.close()
        del self._chunks


def _chunk_maker_for(options: WriterOptions) -> type["ChunkMaker"]:
    from cartwheel.engine.writers.chunks import ChunkMaker

    if not options.partition_by:
        return ChunkMaker
    from cartwheel.engine.writers.partitioned_arrays import PartitionedArrays
    from cartwheel.engine.writers.partitioned_chunks import PartitionedChunkMaker

    is_typed = output_format(options.format).schema == "types"
    return PartitionedArrays if is_typed else PartitionedChunkMaker


class CheckedOutput(StoredOutput):
    """Stores the pairs of an output whose columns have no names, once it is sure to take them."""

    def __init__(self, file: BinaryIO, options: WriterOptions) -> None:
        from cartwheel.engine.writers.checking import checked_early

        super().__init__(file)
        self.sink = checked_early(options, self.sink)


class ChecksummedFile(io.RawIOBase):
    """Keeps the size and checksum of what goes into a file."""

    def __init__(self, file: BinaryIO, durable: bool) -> None:
        self._file = file
        self._durable = durable
        self.size = self.checksum = self._written_back = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        if self._file.closed:  # the task has failed, and its writer is tidying up
            return len(data)
        written = self._file.write(data)
        self.size += written
        self.checksum = crc32(data, self.checksum)
        dirty = self.size - self._written_back
        if self._durable and dirty >= _WRITE_BACK_BYTES and sys.platform == "linux":
            # The disk starts on what is new, so the final fsync has little to wait for. What it has
            # written leaves the cache, where it would push out the runs that are yet to be read.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size
        return written


class PartOutput(Output):
    """Writes a part of the job's output, with its rows in the order they come."""

    def __init__(self, file: BinaryIO, options: WriterOptions, number: int, durable: bool) -> None:
        self._file = ChecksummedFile(file, durable)
        stream = cast(BinaryIO, self._file)
        if options.compression:
            stream = compressing(stream, options.compression)
        self._writer = writer_for(options)(stream, options, number < options.headers)
        self.sink = self._writer.sink()
        if options.declared and not self._writer.names_columns:
            from cartwheel.engine.writers.checking import checked_by_schema

            self.sink = checked_by_schema(options, self.sink)

    @property
    def records(self) -> int:
        return self.sink.added if self._writer.rows is None else self._writer.rows

    def finish(self) -> None:
        self._writer.finish()
        self._writer.file.close()
        self.size, self.checksum = self._file.size, self._file.checksum
        self.spread = self._writer.layouts.spread
        self.column_types = types_in_part(self._writer)


class RowsOutput(Output):
    """Gathers pairs in memory, for the driver."""

    sink: BlockWriter

    def __init__(self) -> None:
        self.rows = bytearray()
        self.sink = BlockWriter(self._write)

    def _write(self, block: bytes) -> None:
        self.rows += framed(block)
        if len(self.rows) > LIMITS.collected_bytes:
            raise PluginError(TOO_MUCH_TO_COLLECT)

    def finish(self) -> None:
        self.sink.flush()
        self.size, self.checksum = len(self.rows), crc32(self.rows)
