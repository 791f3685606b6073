"""Writes one JSON array, with an object a line."""

from typing import BinaryIO

from cartwheel.engine.kernel import json_lines
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.jsonl import JsonLinesWriter


class JsonArrayWriter(JsonLinesWriter):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        file.write(b"[")
        self._separator = b"\n"

    def write_rows(self, rows: list[Row]) -> None:
        objects = json_lines(rows).removesuffix(b"\n").replace(b"\n", b",\n")
        self.file.write(self._separator + objects)
        self._separator = b",\n"

    def finish(self) -> None:
        super().finish()
        # Even an empty array takes two lines, or JsonLines() would read it as one record.
        self.file.write(b"\n]\n")
