"""A partitioned table's schema as JSON, for its manifest, where a pickle could not be trusted.

A type is an object with those fields of its ColumnType that differ from their defaults. Its `parts`
are pairs of a name and a type, and `arrow` is in base64.
"""

import base64
import dataclasses
import json
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.tables.column_types import ColumnType


def schema_as_json(columns: dict[str, ColumnType]) -> str:
    return json.dumps([[name, _flattened(column)] for name, column in columns.items()])


def schema_from_json(text: str) -> dict[str, ColumnType]:
    try:
        return {name: _revived(column) for name, column in json.loads(text)}
    except (ValueError, TypeError, AttributeError):
        raise PluginError(
            "the schema in the table's _SUCCESS is damaged, or is of a later Cartwheel"
        ) from None


def _flattened(column: ColumnType) -> dict[str, Any]:
    values = ((field, getattr(column, field.name)) for field in dataclasses.fields(column))
    fields = {field.name: value for field, value in values if value != field.default}
    if column.parts:
        fields["parts"] = [[name, _flattened(part)] for name, part in column.parts]
    if column.arrow:
        fields["arrow"] = base64.b64encode(column.arrow).decode()
    return fields


def _revived(fields: dict[str, Any]) -> ColumnType:
    parts = tuple((name, _revived(part)) for name, part in fields.pop("parts", ()))
    arrow = base64.b64decode(fields.pop("arrow", ""))
    return ColumnType(parts=parts, arrow=arrow, **fields)
