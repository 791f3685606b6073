"""Writes TSV under a schema, which gives a record's fields an order to spread in."""

from itertools import repeat
from typing import BinaryIO

from cartwheel.engine.kernel import TextWriter, columns_of
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.rows import RowWriter


class DeclaredTsvWriter(RowWriter):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        self._text = TextWriter(file.write, tsv=True)

    def write_rows(self, rows: list[Row]) -> None:
        cells = zip(*columns_of(rows, list(self.schema)), strict=True)
        self._text.add_pairs(zip(repeat(()), cells))
        self._text.flush()
