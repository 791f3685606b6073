"""Reads the schemas that users declare: dicts of types, classes of records, and Arrow's."""

import dataclasses
import enum
import sys
import typing
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any
from uuid import UUID

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.cells import record_fields
from cartwheel.engine.tables.arrow_types import from_arrow, pyarrow, storable
from cartwheel.engine.tables.column_types import (
    NAIVE,
    ColumnType,
    Kind,
    list_of,
    map_of,
    struct_of,
)
from cartwheel.model.limits import LIMITS

# A bool is also an int, and a datetime is also a date.
_KINDS: dict[type, Kind] = {
    NoneType: "null",
    bool: "bool",
    int: "int",
    float: "float",
    str: "str",
    bytes: "bytes",
    datetime: "datetime",
    date: "date",
    time: "time",
    timedelta: "timedelta",
    Decimal: "decimal",
    UUID: "uuid",
}
# By name, since a job need not have pydantic
_BY_NAME = {
    "pydantic.types.AwareDatetime": ColumnType("datetime", zone="UTC"),
    "pydantic.types.NaiveDatetime": ColumnType("datetime", zone=NAIVE),
}
_ANY = ColumnType("any")
# Arrow refuses types that nest much deeper.
_DEEPEST = 50


def fields_of(schema: Any) -> dict[str, ColumnType] | None:
    """Return the columns that a schema declares, or None if it is no schema."""
    return schema.fields if isinstance(schema, ColumnType) else _fields(schema, ())


def column_type(hint: Any, path: tuple[str, ...] = ()) -> ColumnType:
    """Return the type that an annotation stands for. `path` names the column in an error."""
    if len(path) > _DEEPEST:
        raise PluginError(f"the type of the column {brief(path[0])} contains itself")
    if isinstance(hint, ColumnType):
        return hint
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(hint, arrow.DataType | arrow.Field):
        field = hint if isinstance(hint, arrow.Field) else arrow.field("", hint)
        return from_arrow(storable(field, is_of_batch=False))
    if origin is typing.Annotated:
        return _annotated(arguments[0], arguments[1:], path)
    if origin is typing.Required:
        return column_type(arguments[0], path)
    if origin is typing.NotRequired:
        return column_type(arguments[0], path).or_none()
    if origin in (typing.Union, UnionType):
        return _one_type(arguments, hint, path)
    if origin is typing.Literal or isinstance(hint, enum.EnumType):
        values = arguments or [member.value for member in hint]
        return _one_type([type(value) for value in values], hint, path)
    if alias := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
        return column_type(alias, path)
    if hint in (Any, object):
        return _ANY
    return replace(_plain_type(hint, path), nullable=hint in (None, NoneType))


def _plain_type(hint: Any, path: tuple[str, ...]) -> ColumnType:
    origin = typing.get_origin(hint) or hint
    arguments = [argument for argument in typing.get_args(hint) if argument is not Ellipsis]
    if (fields := _fields(hint, path)) is not None:
        return replace(struct_of(fields), takes_tuples=hasattr(hint, "_fields"))
    if origin in (list, tuple, Sequence):
        return list_of(_one_type(arguments or [Any], hint, (*path, "item")))
    if origin in (dict, Mapping):
        key, value = arguments or (Any, Any)
        return map_of(column_type(key, (*path, "key")), column_type(value, (*path, "value")))
    if _is_numpy_scalar(hint) and (found := dtype_type(sys.modules["numpy"].dtype(hint))):
        return found
    for base in getattr(NoneType if hint is None else hint, "__mro__", ()):
        if base in _KINDS:
            return ColumnType(_KINDS[base])
        if found := _BY_NAME.get(f"{base.__module__}.{base.__name__}"):
            return found
    raise _not_a_type(hint, path)


def dtype_type(dtype: Any) -> ColumnType | None:
    """Return the type of a NumPy dtype, if it says more than the values themselves do."""
    if dtype.kind in "iuf" and dtype.itemsize <= 8:
        kind: Kind = "float" if dtype.kind == "f" else "int"
        return ColumnType(kind, bits=8 * dtype.itemsize, signed=dtype.kind != "u")
    if dtype.kind in "mM" and (unit := dtype.str[4:-1]) in ("ms", "us", "ns"):
        return ColumnType("datetime" if dtype.kind == "M" else "timedelta", unit=unit, zone=NAIVE)
    return ColumnType("bool") if dtype.kind == "b" else None


def _is_numpy_scalar(hint: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and isinstance(hint, type) and issubclass(hint, numpy.number | numpy.bool_))


def _annotated(hint: Any, notes: Sequence[Any], path: tuple[str, ...]) -> ColumnType:
    """Let a class of records, whose annotations must be Python types, be more exact."""
    found = column_type(hint, path)
    for note in notes:
        if isinstance(note, tzinfo) and found.kind == "datetime":
            found = replace(found, zone=getattr(note, "key", "UTC"))
        elif "pyarrow" in sys.modules and isinstance(note, pyarrow().DataType):
            found = replace(column_type(note), nullable=found.nullable)
    return found


def _one_type(hints: Sequence[Any], whole: Any, path: tuple[str, ...]) -> ColumnType:
    found = {column_type(hint, path) for hint in hints if hint is not NoneType}
    if {one.kind for one in found} == {"int", "float"}:
        found = {one for one in found if one.kind == "float"}
    if len(found) != 1:
        raise _not_a_type(whole, path)
    return found.pop().or_none() if NoneType in hints else found.pop()


def _not_a_type(hint: Any, path: tuple[str, ...]) -> PluginError:
    where = f" of the column {brief('.'.join(path))}" if path else ""
    return PluginError(
        f"{brief(hint)} cannot be the type{where}. Give one Python type, such as int or date, "
        "X | None, list[X], dict[K, V], a nested schema or an Arrow type"
    )


def _fields(schema: Any, path: tuple[str, ...]) -> dict[str, ColumnType] | None:
    if (hints := _hints(schema)) is None:
        return None
    if not hints or not all(isinstance(name, str) for name in hints):
        raise PluginError(f"a schema must map one or more names to types, not {brief(schema)}")
    if len(hints) > LIMITS.columns:
        raise PluginError(f"a schema may have at most {LIMITS.columns:,} columns")
    optional = getattr(schema, "__optional_keys__", ())
    types = {name: column_type(hint, (*path, name)) for name, hint in hints.items()}
    return {name: one.or_none() if name in optional else one for name, one in types.items()}


def _hints(schema: Any) -> Mapping[Any, Any] | None:
    if isinstance(schema, Mapping):
        return schema
    if "pyarrow" in sys.modules and isinstance(schema, pyarrow().Schema):
        if len(set(schema.names)) < len(schema):
            raise PluginError(f"column names must be different, not {brief(schema.names)}")
        return {field.name: field for field in schema}
    if not isinstance(schema, type):
        return None
    names = getattr(schema, "_fields", None) or record_fields(schema)
    if names is None and not hasattr(schema, "__optional_keys__"):  # which a TypedDict has
        return None
    if dataclasses.is_dataclass(schema) or not hasattr(schema, "model_fields"):
        hints = _annotations(schema)
    else:
        hints = {name: field.rebuild_annotation() for name, field in schema.model_fields.items()}
    return hints if names is None else {name: hints.get(name, Any) for name in names}


def _annotations(schema: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(schema, include_extras=True)
    except NameError as error:
        raise PluginError(
            f"the annotations of {schema.__name__} cannot be read ({error}). "
            "Define or import that name at the top of the module"
        ) from None
