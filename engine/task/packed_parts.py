"""Writes several parts of a job's output end to end, for `--partition-by` and `--part-rows`.

A task still leaves one file. Its result lists the parts in it, and the committer unpacks them.
"""

from types import SimpleNamespace
from typing import Any, BinaryIO, cast

from cartwheel.engine.compression import compressing
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.kernel.cells import is_batch
from cartwheel.engine.tables.partition_folders import partition_folder
from cartwheel.engine.task.part_types import types_in_part, types_of
from cartwheel.engine.task.sinks import ChecksummedFile, Output
from cartwheel.engine.writers.base import Writer, WriterOptions, writer_for
from cartwheel.engine.writers.checking import checked_by_schema
from cartwheel.engine.writers.plain import pairs_in_batch
from cartwheel.engine.writers.rows import RowWriter, StoredChunk
from cartwheel.model.execution.commit import TOO_MANY_PARTS
from cartwheel.model.execution.results import PackedPart
from cartwheel.model.limits import LIMITS


class _PackedOutput(Output):
    """Only one part is open at a time."""

    packed: list[PackedPart]
    _writer: Writer

    def __init__(self, file: BinaryIO, options: WriterOptions, durable: bool) -> None:
        self._whole = ChecksummedFile(file, durable)
        self._options = options
        self._most_rows = options.part_rows or 1 << 63
        self.packed = []
        self._part: ChecksummedFile | None = None
        self._folder = ""
        self._rows = 0

    @property
    def records(self) -> int:
        return sum(rows for _, rows, _, _ in self.packed)

    def finish(self) -> None:
        if not (self._part or self.packed or self._options.partition_by):
            self._begin_part()  # which tells the columns of an output that has no rows
        self._end_part()
        self.size, self.checksum = self._whole.size, self._whole.checksum

    def _begin_part(self) -> None:
        if len(self.packed) == LIMITS.output_parts:
            raise PluginError(TOO_MANY_PARTS)
        self._part = ChecksummedFile(cast(BinaryIO, self._whole), durable=False)
        self._stream = cast(BinaryIO, self._part)
        if self._options.compression:
            self._stream = compressing(self._stream, self._options.compression)

    def _count(self, rows: int) -> None:
        self._rows += rows
        if self._rows == self._most_rows:
            self._end_part()

    def _end_part(self) -> None:
        if self._part is not None:
            self._writer.finish()
            self._stream.close()
            self.packed.append((self._folder, self._rows, self._part.size, self._part.checksum))
        self._part, self._rows = None, 0


class PackedChunks(_PackedOutput):
    """Writes the chunks that an earlier stage stored. Each part has a writer of its own."""

    _writer: RowWriter

    def __init__(self, file: BinaryIO, options: WriterOptions, durable: bool) -> None:
        super().__init__(file, options, durable)
        self._writer_class = cast(type[RowWriter], writer_for(options))
        self._values: tuple[Any, ...] = ()
        self.sink = Mapper(self._write, Sink())
        self.column_types = types_of(options.table_schema or options.schema, options.declared)

    def _write(self, values: tuple[Any, ...], stored: StoredChunk) -> None:
        if values != self._values:
            self._end_part()
            self._values = values
            types = self._options.table_schema or {}
            self._folder = partition_folder(self._options.partition_by, values, types)
        length, chunk = stored
        starts = [0, *range(self._most_rows - self._rows, length, self._most_rows)]
        spans = list(zip(starts, [*starts[1:], length], strict=True))
        if isinstance(chunk, list):
            pieces = [chunk[start:end] for start, end in spans]
        else:
            pieces = self._writer_class.divided(chunk, spans) if len(spans) > 1 else [chunk]
        for (start, end), piece in zip(spans, pieces, strict=True):
            if self._part is None:
                self._begin_part()
            self._writer.write_chunk((end - start, piece))
            self._count(end - start)

    def _begin_part(self) -> None:
        super()._begin_part()
        self._writer = self._writer_class(self._stream, self._options, True)


class PackedPairs(_PackedOutput):
    """Writes rows that have no names. One writer serves all parts, so that it sees every layout."""

    def __init__(self, file: BinaryIO, options: WriterOptions, durable: bool) -> None:
        super().__init__(file, options, durable)
        open_part = SimpleNamespace(write=self._write_text)
        self._writer = writer_for(options)(cast(BinaryIO, open_part), options, True)
        self._rows_sink = self._writer.sink()
        self.sink = Mapper(self._write, Sink())
        if options.declared:
            self.sink = checked_by_schema(options, self.sink)

    def _write_text(self, data: bytes) -> None:
        self._stream.write(data)

    def _write(self, key: Any, value: Any) -> None:
        for pair in pairs_in_batch(value) if key == () and is_batch(value) else [(key, value)]:
            if self._part is None:
                self._begin_part()
            self._rows_sink.add(*pair)
            self._count(1)

    def finish(self) -> None:
        super().finish()
        self.spread = self._writer.layouts.spread
        self.column_types = types_in_part(self._writer)
