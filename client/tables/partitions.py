"""Gives the rows of a partitioned table back the columns that are in its folders' names."""

import json
from typing import Any
from uuid import UUID

from cartwheel.client.outputs.result import WrittenOutput
from cartwheel.engine.readers.cell_parsers import text_parser
from cartwheel.engine.readers.partitions import partition_in
from cartwheel.engine.tables.arrow_columns import array_of
from cartwheel.engine.tables.arrow_types import arrow_field, arrow_schema, pyarrow
from cartwheel.engine.tables.column_types import struct_of
from cartwheel.engine.tables.stored_schema import schema_from_json


class TableColumns:
    def __init__(self, output: WrittenOutput) -> None:
        manifest = output.manifest()
        self._table = output.path
        self._schema = schema_from_json(json.dumps(manifest.schemas[""]))
        self.in_folders = {n: one for n, one in self._schema.items() if n in manifest.partition_by}

    def values_at(self, path: str) -> dict[str, Any]:
        texts = partition_in(path.removeprefix(self._table).split("/")[:-1])
        return {
            name: text_parser(one.or_none())(texts[name]) for name, one in self.in_folders.items()
        }

    def added_to(self, part: Any, path: str) -> Any:
        """Return a Parquet part's rows with all the table's columns, in their order."""
        arrow = pyarrow()
        columns = {name: (part.field(name), part[name]) for name in part.column_names}
        for name, value in self.values_at(path).items():
            column = self.in_folders[name]
            one = array_of([value.bytes if isinstance(value, UUID) else value], column)
            columns[name] = arrow_field(name, column), one.take(arrow.repeat(0, len(part)))
        fields, arrays = zip(*(columns[name] for name in self._schema), strict=True)
        return arrow.table(list(arrays), schema=arrow.schema(fields))

    def empty_table(self) -> Any:
        return pyarrow().Table.from_batches([], arrow_schema(struct_of(self._schema)))
