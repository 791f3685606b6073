"""Writes JSON Lines: one object a row."""

from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import json_lines
from cartwheel.engine.kernel.rows import Row
from cartwheel.engine.kernel.text_cells import in_column, json_text
from cartwheel.engine.writers.rows import RowWriter


class JsonLinesWriter(RowWriter):
    @staticmethod
    def check_cell(cell: Any, name: str) -> None:
        try:
            json_text(cell)
        except PluginError as error:
            raise in_column(error, name) from None

    def write_rows(self, rows: list[Row]) -> None:
        self.file.write(json_lines(rows))
