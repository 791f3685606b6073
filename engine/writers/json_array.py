"""Writes one JSON array, with an object a line."""

from typing import Any, BinaryIO

from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.jsonl import JsonLinesWriter


class JsonArrayWriter(JsonLinesWriter):
    def __init__(self, file: BinaryIO, options: WriterOptions, begins_file: bool) -> None:
        super().__init__(file, options, begins_file)
        file.write(b"[")
        self._separator = b"\n"

    def write_packed(self, chunk: Any, length: int) -> None:
        objects = chunk.removesuffix(b"\n").replace(b"\n", b",\n")
        self.file.write(self._separator + objects)
        self._separator = b",\n"

    def finish(self) -> None:
        super().finish()
        # Even an empty array takes two lines, or JsonLines() would read it as one record.
        self.file.write(b"\n]\n")
