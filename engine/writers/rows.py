"""The base of the writers whose columns have names.

Such a writer gets its rows in one of two ways. If it need not know the columns first, or they were
declared, the rows come straight from the pairs. Otherwise one stage stores them in chunks while it
finds the columns (chunks.py), and the next one writes those.
"""

from abc import abstractmethod
from typing import Any, BinaryIO

from cartwheel.engine.errors import note_place
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.kernel.rows import Row, named_twice
from cartwheel.engine.kernel.text_cells import cell_bytes
from cartwheel.engine.tables.column_types import ColumnType
from cartwheel.engine.tables.findings import Findings
from cartwheel.engine.tables.inference import text_type
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import Observed
from cartwheel.engine.writers.base import Writer, WriterOptions
from cartwheel.engine.writers.checking import RowChecker
from cartwheel.model.execution.layout import Layout

# A chunk's length and contents: a list of rows, or what a writer has packed them into
StoredChunk = tuple[int, Any]

_CELLS_AT_ONCE = 1 << 20


class RowWriter(Writer):
    """A subclass needs only `write_rows`. The other methods are there to make it faster."""

    names_columns = True
    rows: int

    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        self.rows = 0
        self.named_rows = _NamedRows(self)
        declared = self.named_rows.declared
        # All the output's columns, unless the format can do without knowing them
        self.schema = options.schema or (declared.fields if declared else {})

    @staticmethod
    def check_cell(cell: Any, name: str) -> None:
        cell_bytes(cell, name)

    @staticmethod
    def check_row_count(rows: int) -> None:
        """Raise PluginError if one file cannot hold that many."""

    @abstractmethod
    def write_rows(self, rows: list[Row]) -> None:
        """Write rows whose cells are plain, and have passed `check_cell`."""

    def write_batch(self, batch: Any) -> bool:
        """Write an Arrow batch as it is, or return False to get its rows."""
        return False

    @classmethod
    def packed(
        cls, rows: list[Row], columns: dict[ColumnId, Observed], options: WriterOptions
    ) -> Any:
        """Return a chunk to store, given the ids of the columns so far and what they have held."""
        return rows

    def write_packed(self, chunk: Any, length: int) -> None:
        """Write what `packed` returned for `length` rows, if that is no list."""
        raise NotImplementedError

    @classmethod
    def divided(cls, chunk: Any, spans: list[tuple[int, int]]) -> list[Any]:
        """Divide what `write_packed` takes into the rows from each start to each end."""
        raise NotImplementedError

    def _write_stored_rows(self, chunk: list[Row]) -> None:
        names = self.options.chunk_names or {}
        if self.options.columns or any(id != name for id, name in names.items()):
            first = dict.fromkeys(self.options.columns)
            chunk = [first | _renamed(row, names) for row in chunk]
        self.write_rows(chunk)

    def sink(self) -> Sink:
        if self.options.chunk_names is None:
            return self.named_rows.sink()
        return Mapper(lambda _, stored: self.write_chunk(stored), Sink())

    def write_chunk(self, stored: StoredChunk) -> None:
        length, chunk = stored
        before = self.rows
        try:
            if isinstance(chunk, list):
                self._write_stored_rows(chunk)
            else:
                self.write_packed(chunk, length)
            self.named_rows.row_sink.flush()
        except BaseException as error:
            note_place(error, f"among the rows {before + 1:,} to {before + length:,} of the part")
            raise
        self.rows = before + length

    def finish(self) -> None:
        self.named_rows.row_sink.flush()

    def column_types(self) -> dict[str, ColumnType]:
        """Return the type of each column: the whole output's if it was found, else this part's."""
        if self.options.chunk_names is not None:
            return self.options.schema
        rows, _ = self.named_rows.findings.named(())
        return {name: text_type(seen) for name, seen in rows.fields.items()}


class _NamedRows(RowChecker):
    """Passes rows straight to a writer. It tracks their layouts, as the part may need padding."""

    def __init__(self, writer: RowWriter) -> None:
        super().__init__(writer.options)
        self._writer = writer
        self._layouts = writer.layouts
        self.findings = Findings(needs_all=False)

    def layout_for(self, key: Any, value: Any) -> Layout:
        layouts = self._layouts
        layouts.note(own := super().layout_for(key, value))
        if self.awaits_padding(key, value):
            layouts.ask_for_padding()
        return own if layouts.spread.is_shifted else layouts.known or own

    def admit(self, key: Any, value: Any, row: Row, novel: list[Any]) -> None:
        self.findings.note_row(self.checked(key, value, row, novel))

    def write(self, rows: list[Row]) -> None:
        if not self._layouts.spread.is_shifted:  # or else the task will be run again
            for some in in_slices(rows, len(self._writer.schema)):
                self._writer.write_rows(some)
        self._writer.rows += len(rows)

    def takes_whole(self, batch: Any) -> bool:
        if is_taken := self._writer.write_batch(batch):
            self._writer.rows += len(batch)
        return is_taken


def in_slices(rows: list[Row], width: int) -> list[list[Row]]:
    """Divide the rows so that even with a cell for each of many columns, a slice is small."""
    step = max(_CELLS_AT_ONCE // max(width, 1), 1)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _renamed(row: Row, names: dict[ColumnId, str]) -> Row:
    renamed: Row = {}
    for id, cell in row.items():
        name = names.get(id, id if isinstance(id, str) else None)
        if name is None:  # None in place of a named tuple, whose columns stay empty
            continue
        if name in renamed:
            raise named_twice(name)
        renamed[name] = cell
    return renamed


def by_name(
    ids: list[ColumnId], columns: list[list[Any]], names: dict[ColumnId, str], empty: Any
) -> dict[str, list[Any]]:
    """Name a chunk's columns. Two that get one name, as padding may give them, become one."""
    named: dict[str, list[Any]] = {}
    for id, cells in zip(ids, columns, strict=True):
        if (name := names.get(id)) in named:
            both = list(zip(named[name], cells, strict=True))
            if any(empty not in pair for pair in both):
                raise named_twice(name)
            named[name] = [other if one == empty else one for one, other in both]
        elif name is not None:
            named[name] = cells
    return named
