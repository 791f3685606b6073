"""Converts column types to Arrow's, and back."""

import functools
import importlib
from dataclasses import replace
from typing import Any

from cartwheel.engine.tables.column_types import DECIMAL128_DIGITS, NAIVE, ColumnType, Kind

# The kinds whose Arrow types have no bounds, by the names of those types
_KINDS: dict[str, Kind] = {
    "null": "null",
    "bool": "bool",
    "string": "str",
    "large_string": "str",
    "string_view": "str",
    "binary": "bytes",
    "large_binary": "bytes",
    "binary_view": "bytes",
    "date32[day]": "date",
    "date64[ms]": "date",
    "extension<arrow.uuid>": "uuid",
}


def pyarrow() -> Any:
    return importlib.import_module("pyarrow")


def compute() -> Any:
    return importlib.import_module("pyarrow.compute")


@functools.lru_cache(1024)
def arrow_type(column: ColumnType) -> Any:
    """Return the Arrow type. Open bounds get the usual ones, as int becomes int64."""
    arrow = pyarrow()
    if column.arrow:
        return arrow.ipc.read_schema(arrow.py_buffer(column.arrow))[0].type
    unit = column.unit or "us"
    parts = [arrow_field(name, part) for name, part in column.parts]
    match column.kind:
        case "int" | "float":
            return getattr(
                arrow, f"{'' if column.signed else 'u'}{column.kind}{column.bits or 64}"
            )()
        case "decimal":
            precision = column.precision or DECIMAL128_DIGITS
            of_width = arrow.decimal128 if precision <= DECIMAL128_DIGITS else arrow.decimal256
            return of_width(precision, column.scale)
        case "datetime":
            return arrow.timestamp(unit, column.zone or None)
        case "time":
            return (arrow.time32 if unit in ("s", "ms") else arrow.time64)(unit)
        case "timedelta":
            return arrow.duration(unit)
        case "bytes":
            return arrow.binary(column.length or -1)
        case "uuid":
            return arrow.uuid()
        case "list":
            return arrow.list_(*parts)
        case "map":
            return arrow.map_(parts[0].with_nullable(False), parts[1])
        case "struct":
            return arrow.struct(parts)
    return arrow.type_for_alias("date32" if column.kind == "date" else column.kind)


def arrow_field(name: str, column: ColumnType) -> Any:
    return pyarrow().field(name, arrow_type(column), not column.is_required)


def arrow_schema(schema: ColumnType) -> Any:
    return pyarrow().schema(arrow_field(name, column) for name, column in schema.parts)


def from_arrow_schema(schema: Any) -> ColumnType:
    return ColumnType("struct", parts=tuple((field.name, from_arrow(field)) for field in schema))


def input_schema(serialized: bytes) -> ColumnType:
    """Describe an input's columns, as types that the rows made from them may be written in."""
    arrow = pyarrow()
    schema = arrow.ipc.read_schema(arrow.py_buffer(serialized))
    return from_arrow_schema([storable(field, is_of_batch=False) for field in schema])


def storable(field: Any, *, is_of_batch: bool) -> Any:
    """Return the field in types that stay right, and small, when rows are divided and gathered.

    Narrow indices overflow when dictionaries are joined, and only a batch carries their order. A
    slice of a view keeps all of its data.
    """
    arrow = pyarrow()
    exact = field.type
    inner = functools.partial(storable, is_of_batch=is_of_batch)
    if arrow.types.is_dictionary(exact):
        values = inner(arrow.field("", exact.value_type)).type
        is_text = _KINDS.get(str(values)) in ("str", "bytes")  # Parquet keeps no others
        exact = (
            arrow.dictionary("int32", values, exact.ordered and is_of_batch) if is_text else values
        )
    elif is_of_batch and str(exact) in ("string_view", "binary_view"):
        exact = arrow.type_for_alias(f"large_{str(exact).removesuffix('_view')}")
    elif arrow.types.is_struct(exact):
        exact = arrow.struct(list(map(inner, exact)))
    elif arrow.types.is_map(exact):
        exact = arrow.map_(inner(exact.key_field), inner(exact.item_field), exact.keys_sorted)
    elif arrow.types.is_large_list(exact):
        exact = arrow.large_list(inner(exact.value_field))
    elif arrow.types.is_list(exact) or arrow.types.is_fixed_size_list(exact):
        exact = arrow.list_(inner(exact.value_field), getattr(exact, "list_size", -1))
    return field.with_type(exact)


def from_arrow(field: Any) -> ColumnType:
    """Describe an Arrow field's type. One that no Python value stands for has the kind "any"."""
    arrow = pyarrow()
    alone = arrow.schema([arrow.field("", field.type)])
    return replace(
        _described(field.type),
        nullable=field.nullable,
        is_required=not field.nullable,
        arrow=alone.serialize().to_pybytes(),
        arrow_name=str(field.type),
    )


def _described(exact: Any) -> ColumnType:
    types = pyarrow().types
    if kind := _KINDS.get(str(exact)):
        return ColumnType(kind)
    if types.is_integer(exact):
        return ColumnType("int", bits=exact.bit_width, signed=types.is_signed_integer(exact))
    if types.is_floating(exact):
        return ColumnType("float", bits=exact.bit_width)
    if types.is_decimal(exact):
        return ColumnType(
            "decimal", bits=exact.bit_width, precision=exact.precision, scale=exact.scale
        )
    if types.is_timestamp(exact):
        return ColumnType("datetime", unit=exact.unit, zone=exact.tz or NAIVE)
    if types.is_time(exact) or types.is_duration(exact):
        return ColumnType("time" if types.is_time(exact) else "timedelta", unit=exact.unit)
    if types.is_fixed_size_binary(exact):
        return ColumnType("bytes", length=exact.byte_width)
    if types.is_dictionary(exact):
        return _described(exact.value_type)
    if hasattr(exact, "storage_type"):
        return _described(exact.storage_type)
    return _described_container(exact)


def _described_container(exact: Any) -> ColumnType:
    types = pyarrow().types
    if types.is_struct(exact):
        return from_arrow_schema(exact)
    if types.is_map(exact):
        parts = ("key", from_arrow(exact.key_field)), ("value", from_arrow(exact.item_field))
        return ColumnType("map", parts=parts)
    if hasattr(exact, "value_field"):
        item = ("item", from_arrow(exact.value_field))
        return ColumnType("list", parts=(item,), length=getattr(exact, "list_size", None))
    return ColumnType("any")
