"""Writes JSON Lines: one object a row."""

import json
from typing import Any

from cartwheel.engine.kernel.text_cells import json_bytes, jsonable
from cartwheel.engine.writers.base import LineWriter
from cartwheel.engine.writers.schema import converted

_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class JsonLinesWriter(LineWriter):
    convert_cell = staticmethod(jsonable)
    safe_types = LineWriter.safe_types - {float}  # JSON has no infinity

    def write_row(self, row: dict[str, Any]) -> None:
        self.write_line(json_bytes(_to_json(converted(jsonable, row))))
