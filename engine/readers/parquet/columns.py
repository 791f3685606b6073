"""The columns that a job asks of a Parquet file: its own, its folders' and pandas' index."""

import array
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import time, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import InputError, PluginError, brief
from cartwheel.engine.readers.cell_parsers import SCALARS
from cartwheel.engine.readers.columns import Column
from cartwheel.engine.readers.parquet.casting import Misfit, conformed
from cartwheel.engine.readers.partitions import converted, folder_types, partition_of
from cartwheel.engine.tables.arrow_types import arrow_type, pyarrow
from cartwheel.engine.tables.column_types import DECIMAL128_DIGITS, ColumnType
from cartwheel.engine.tables.declared import fields_of
from cartwheel.model.job.inputs import InputFile

# A column that is only named has no type.
Wanted = dict[str, ColumnType | None]

_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


def wanted_columns(columns: Any) -> Wanted | None:
    """Check Parquet's `columns`. None asks for all."""
    if columns is None:
        return None
    if (fields := fields_of(columns)) is not None:
        return {**fields}
    is_a_list = isinstance(columns, Iterable) and not isinstance(columns, str | type)
    if not is_a_list or not all(isinstance(name, str) for name in columns):
        raise PluginError(
            f"Parquet's columns must be a list of names or a dict of types, not {brief(columns)}"
        )
    return dict.fromkeys(columns)


class Projection:
    """Gives a file's batches the wanted columns, in their declared types."""

    def __init__(self, wanted: Wanted | None, file: InputFile, stored: Any, rows: int) -> None:
        arrow = pyarrow()
        self._file = file
        self._own = set(stored.names)
        self._indexes = indexes_in(stored, rows)
        self._partition = partition_of(file)
        self._folder_values: dict[str, Any] = {}
        others = [name for name in self._partition | self._indexes if name not in self._own]
        self._keeps_all = wanted is None
        self._wanted: Wanted = dict.fromkeys(others) if wanted is None else wanted
        of_table = {n: kind for n, kind in folder_types(file).items() if n in others}
        self._wanted = {n: kind or of_table.get(n) for n, kind in self._wanted.items()}
        self._names = [*stored.names, *others]
        self.stored_names = None if wanted is None else [n for n in wanted if n in self._own]

        # Each task tries every column on no rows, so a fault shows before any work is done.
        empty = arrow.RecordBatch.from_arrays(
            [arrow.nulls(0, f.type) for f in stored], schema=stored
        )
        if not rows:
            self._wanted = dict(self._fitting(empty))
        self.schema = self.of(empty, ()).schema.remove_metadata()

    def of(self, batch: Any, numbers: Sequence[int]) -> Any:
        """Project a batch of the stored columns, whose rows have these `numbers`, from 0."""
        result = batch if self._keeps_all else batch.select([])
        if not self._wanted:
            return result
        fields, columns = list(result.schema), result.columns
        for name, declared in self._wanted.items():
            columns.append(self._column(name, declared, batch, numbers))
            is_as_stored = declared is None and name in self._own
            fields.append(batch.field(name) if is_as_stored else (name, columns[-1].type))
        schema = pyarrow().schema(fields, batch.schema.metadata)
        return pyarrow().RecordBatch.from_arrays(columns, schema=schema)

    def _fitting(self, empty: Any) -> Iterable[tuple[str, ColumnType | None]]:
        """Pass over the columns that a file with no rows lacks, or has in another type."""
        for name, declared in self._wanted.items():
            with suppress(InputError):
                self._column(name, declared, empty, ())
                yield name, declared

    def _column(
        self, name: str, declared: ColumnType | None, batch: Any, numbers: Sequence[int]
    ) -> Any:
        column = self._as_found(name, declared, batch, numbers)
        try:
            return column if declared is None else conformed(column, declared)
        except Misfit as misfit:
            raise InputError(
                f"in {self._file.source}, the column {name!r} is declared as {declared}, "
                f"but {misfit}"
            ) from None

    def _as_found(
        self, name: str, declared: ColumnType | None, batch: Any, numbers: Sequence[int]
    ) -> Any:
        if name in self._own:
            if len(places := batch.schema.get_all_field_indices(name)) > 1:
                raise InputError(f"{self._file.source} has more than one column {name!r}")
            return batch.column(places[0])
        if name in self._indexes:
            return _ints(map(self._indexes[name].__getitem__, numbers))
        if name in self._partition:
            if name not in self._folder_values:
                self._folder_values[name] = self._folder_value(name, declared or ColumnType("str"))
            return pyarrow().repeat(self._folder_values[name], len(batch))
        if declared is not None and declared.nullable:
            return pyarrow().nulls(len(batch))
        remedy = f". If some files lack it, declare it as {declared} | None" if declared else ""
        raise InputError(
            f"{self._file.source} has no column {name!r}. It has {brief(self._names)}{remedy}"
        )

    def _folder_value(self, name: str, declared: ColumnType) -> Any:
        """Return an Arrow scalar, in a type that holds the value exactly."""
        if _NOT_UTF_8.search(f"{name}{self._partition[name]}"):
            raise InputError(
                f"{self._file.source} is in a folder whose name is not UTF-8, so {name!r} cannot "
                "be a column. Rename the folder, or pick others with Parquet(columns=...)"
            )
        kind = str if declared.kind == "bytes" else SCALARS.get(declared.kind, str)
        # `conformed` judges a null.
        column = Column(name, kind, declared.nullable and kind is not str, is_only_named=True)
        value = converted(self._partition, [column], self._file)[name]
        try:
            return _scalar(value, declared)
        except (ValueError, OverflowError, TypeError):
            raise InputError(
                f"{self._file.source} is in a folder whose {name!r} is {value}, which does not "
                f"fit Arrow's type for {declared}. Rename the folder, or read the column as str"
            ) from None


def _scalar(value: Any, declared: ColumnType) -> Any:
    """The common types are made from buffers, since `pyarrow.scalar` imports pandas."""
    arrow = pyarrow()
    match value:
        case None:
            return arrow.nulls(1, arrow.string() if declared.kind in ("str", "any") else None)[0]
        case str():
            data = value.encode()
            buffers = map(arrow.py_buffer, (array.array("i", [0, len(data)]), data))
            return arrow.Array.from_buffers(arrow.string(), 1, [None, *buffers])[0]
        case int() if declared.kind == "int" and declared.signed:
            return _ints([value])[0]
        case int() | float():
            return arrow.scalar(value, arrow_type(declared))
        case Decimal():
            places = max(-int(value.as_tuple().exponent), 0)
            return arrow.scalar(value, arrow.decimal128(DECIMAL128_DIGITS, places))
        case UUID():
            return arrow.scalar(value.bytes, arrow.binary(16))
        case time(tzinfo=tzinfo()):
            raise ValueError("Arrow would drop the zone")
    return arrow.scalar(value)


def _ints(values: Iterable[int]) -> Any:
    arrow = pyarrow()
    packed = array.array("q", values)
    return arrow.Array.from_buffers(arrow.int64(), len(packed), [None, arrow.py_buffer(packed)])


def indexes_in(schema: Any, rows: int) -> dict[str, range]:
    """Return pandas' named range indexes, of which it stores only the ends and the step."""
    ranges: dict[str, range] = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") is not None:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == rows:  # otherwise it is of a table that these rows were taken from
                ranges[str(index["name"])] = values
    return ranges
