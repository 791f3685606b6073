"""Writes JSON Lines: one object a row."""

from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import json_lines
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.kernel.text_cells import in_column, json_text
from cartwheel.engine.tables.naming import ColumnId
from cartwheel.engine.tables.observed import Observed
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.rows import RowWriter


class JsonLinesWriter(RowWriter):
    @staticmethod
    def check_cell(cell: Any, name: str) -> None:
        try:
            json_text(cell)
        except PluginError as error:
            raise in_column(error, name) from None

    def write_rows(self, rows: list[Row]) -> None:
        self.write_packed(json_lines(rows), len(rows))

    @classmethod
    def packed(
        cls, rows: list[Row], columns: dict[ColumnId, Observed], options: WriterOptions
    ) -> Any:
        """Store rows as text if their names are settled. Only a table's cannot change on resume."""
        has_places = not all(isinstance(id, str) for id in columns)
        if has_places or (options.columns and not options.partition_by):
            return rows
        first = dict.fromkeys(name for name in options.columns if name not in options.partition_by)
        return json_lines([first | row for row in rows] if first else rows)

    @classmethod
    def divided(cls, chunk: Any, spans: list[tuple[int, int]]) -> list[Any]:
        lines = chunk.splitlines(keepends=True)
        return [b"".join(lines[start:end]) for start, end in spans]

    def write_packed(self, chunk: Any, length: int) -> None:
        self.file.write(chunk)
