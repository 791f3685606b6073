"""Where a task's pairs go: a run for another stage, rows for the driver, or the job's output."""

import io
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, cast

from cartwheel.engine.compression import compressing
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import BlockWriter, Grouper, Mapper, Sink, TextWriter, crc32
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.shuffle.merge import (
    Sorted,
    few_enough,
    merger_of,
    scratch_opener,
    spill,
    write_blocks,
)
from cartwheel.engine.shuffle.run_file import RunWriter, framed
from cartwheel.engine.writers.padding import Survey, layout_of, padded
from cartwheel.engine.writers.schema import Namer
from cartwheel.model.execution.failures import TOO_MUCH_TO_COLLECT
from cartwheel.model.execution.layout import Layout, Spread
from cartwheel.model.execution.tasks import ALL_KEYS
from cartwheel.model.job.inputs import Compression
from cartwheel.model.job.outputs import Format
from cartwheel.model.limits import LIMITS, MiB

_WRITE_BACK_BYTES = 8 * MiB


@dataclass(frozen=True)
class Writing:
    """How a stage's parts are written. A CSV header goes into the first `headers` of them."""

    format: Format = "pairs"
    compression: Compression | None = None
    columns: tuple[str, ...] = ()
    shape: dict[str, Any] = field(default_factory=dict)
    headers: int = 0
    # Of all its rows, if they are known to need padding
    layout: Layout = 0


class Output:
    """What a task reports of where its pairs went."""

    sink: Sink
    size = checksum = largest_block = records_combined = spills = bytes_spilled = 0
    spread = Spread()

    def finish(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """The sink refers back to this object. Break the cycle, so that its memory goes now."""
        del self.sink

    def _finish_run(self, run: RunWriter) -> None:
        run.finish()
        self.size, self.checksum, self.largest_block = run.size, run.checksum, run.largest_block


class SortedOutput(Output):
    """Groups in memory, spills when that is full, and leaves one sorted run."""

    sink: Grouper

    def __init__(self, file: BinaryIO, grouping: Grouping, memory: int, scratch: str) -> None:
        self._file, self._grouping, self._memory, self._scratch = file, grouping, memory, scratch
        self._spills: list[Sorted] = []
        self.sink = Grouper(grouping, memory, self._spill, scratch_opener(scratch))

    def _spill(self) -> None:
        self._spills.append(spill(self._scratch, self.sink.drain))
        self.spills += 1
        self.bytes_spilled += self._spills[-1].size

    def finish(self) -> None:
        grouping, fill = self._grouping, self.sink.drain
        if self._spills:
            self._spill()
            runs = few_enough(self._spills, ALL_KEYS, grouping, self._memory, self._scratch)
            fill = merger_of(runs, ALL_KEYS, grouping, self._scratch).copy_to
        run, records = write_blocks(self._file, fill)
        self._finish_run(run)
        if grouping.fold or grouping.combine:
            self.records_combined = self.sink.added - records


class StoredOutput(Output):
    """A run of pairs in the order they come, for a Data that is used again."""

    sink: BlockWriter

    def __init__(self, file: BinaryIO) -> None:
        self._run = RunWriter(file)
        self.sink = BlockWriter(self._run.write_block)

    def finish(self) -> None:
        self.sink.flush()
        self._finish_run(self._run)


class _Tally(io.RawIOBase):
    """Keeps the size and checksum of what goes into a file."""

    def __init__(self, file: BinaryIO, durable: bool) -> None:
        self._file, self._durable = file, durable
        self.size = self.checksum = self._written_back = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any) -> int:
        if self._file.closed:  # the task has failed, and its writer is tidying up
            return len(data)
        self.size += (written := self._file.write(data))
        self.checksum = crc32(data, self.checksum)
        dirty = self.size - self._written_back
        if self._durable and dirty >= _WRITE_BACK_BYTES and sys.platform == "linux":
            # The disk starts on what is new, so the final fsync has little to wait for. What it has
            # written leaves the cache, where it would push out the runs that are yet to be read.
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._written_back = self.size
        return written


class PartOutput(Output):
    """Rows in the order they come. Parts of any format but Parquet can be joined end to end."""

    def __init__(self, file: BinaryIO, writing: Writing, number: int, durable: bool) -> None:
        self._tally = _Tally(file, durable)
        self._stream = cast(BinaryIO, self._tally)
        if writing.compression:
            self._stream = compressing(self._stream, writing.compression)
        self._survey = Survey(writing.layout)
        has_header = number < writing.headers
        self.sink, self._flush = _writer(self._stream, writing, has_header, self._survey)

    def finish(self) -> None:
        self._flush()
        self._stream.close()
        self.size, self.checksum = self._tally.size, self._tally.checksum
        self.spread = self._survey.spread


def _writer(
    file: BinaryIO, writing: Writing, has_header: bool, survey: Survey
) -> tuple[Sink, Callable[[], None]]:
    if writing.format == "pairs":
        blocks = BlockWriter(lambda block: file.write(framed(block)))
        return blocks, blocks.flush
    if writing.format == "txt":
        text = TextWriter(file.write, False)
        return text, text.flush
    if writing.format == "tsv":
        return _tsv_writer(file, survey)
    from cartwheel.engine.writers.tables import CsvWriter, JsonLinesWriter, ParquetWriter

    columns, layout = writing.columns, writing.layout
    table = (
        CsvWriter(file, columns, layout, writing.shape, has_header)
        if writing.format == "csv"
        else JsonLinesWriter(file, Namer(columns, survey))
        if writing.format == "jsonl"
        else ParquetWriter(file, columns, layout, writing.shape)
    )
    return Mapper(table.write, Sink()), table.finish


def _tsv_writer(file: BinaryIO, survey: Survey) -> tuple[Sink, Callable[[], None]]:
    if not survey.known:
        text = TextWriter(file.write, True, lambda *pair: survey.note(layout_of(pair)))
        return text, text.flush
    text = TextWriter(file.write, True)

    def write_padded(*pair: Any) -> None:
        survey.note(layout_of(pair))
        text.add((), tuple(padded(pair, survey.known)))

    return Mapper(write_padded, Sink()), text.flush


class RowsOutput(Output):
    """Pairs for the driver."""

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
