"""Writes CSV. A chunk is stored as text, and is only copied if it has the output's columns."""

import csv
import io
from typing import Any, BinaryIO

from cartwheel.engine.kernel import columns_of, csv_lines
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import Observed
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.rows import RowWriter, by_name
from cartwheel.model.limits import LIMITS


class CsvWriter(RowWriter):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        self._names = list(self.schema)
        if begins_file and self._names:
            file.write(csv_lines([[name] for name in self._names]))

    def write_rows(self, rows: list[Row]) -> None:
        self.file.write(csv_lines(columns_of(rows, self._names)))

    @classmethod
    def packed(
        cls, rows: list[Row], columns: dict[ColumnId, Observed], options: WriterOptions
    ) -> Any:
        ids = list(columns)
        return ids, csv_lines(columns_of(rows, ids)) if ids else b""

    @classmethod
    def divided(cls, chunk: Any, spans: list[tuple[int, int]]) -> list[Any]:
        ids, text = chunk
        columns = _columns_in(text)
        return [
            (ids, csv_lines([cells[a:b] for cells in columns]) if ids else b"") for a, b in spans
        ]

    def write_packed(self, chunk: Any, length: int) -> None:
        ids, text = chunk
        names = self.options.chunk_names or {}
        if list(map(names.get, ids)) == self._names:
            self.file.write(text)
            return
        named = by_name(ids, _columns_in(text), names, empty="")
        empty = [None] * length
        self.file.write(csv_lines([named.get(name, empty) for name in self._names]))


def _columns_in(text: bytes) -> list[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), LIMITS.encoded_pair_bytes))
    rows = csv.reader(io.StringIO(text.decode(), newline=""))
    return list(map(list, zip(*rows, strict=True)))
