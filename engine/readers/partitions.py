"""The columns that Spark, Hive and pyarrow keep only in `name=value` folders."""

import json
import posixpath
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from cartwheel.engine.errors import InputError, brief
from cartwheel.engine.readers.cell_parsers import PARSE_ERRORS
from cartwheel.engine.readers.columns import Column
from cartwheel.engine.readers.input_stream import Member
from cartwheel.model.job.inputs import InputFile, is_web, path_in
from cartwheel.model.job.tables import HIVE_NULL

if TYPE_CHECKING:
    from cartwheel.engine.tables.column_types import ColumnType

Partition = dict[str, str | None]


def partition_of(file: InputFile) -> Partition:
    """Return the columns of all the folders on a file's path."""
    folders = posixpath.normpath(path_in(file.source)).split("/")[:-1]
    return partition_in(map(_unescaped, folders) if is_web(file.source) else folders)


def partition_below_input(file: InputFile) -> Partition:
    """Return the columns of the folders between the input that the user named and the file."""
    if isinstance(file, Member):
        return partition_below_input(file.archive) | partition_in(file.name.split("/")[:-1])
    return partition_in(file.source.split("/")[-1 - file.depth : -1])


def folder_types(file: InputFile) -> dict[str, "ColumnType"]:
    """Return the types that the manifest of the file's table gives its folders' columns."""
    if not file.folder_types:
        return {}
    from cartwheel.engine.tables.stored_schema import schema_from_json  # few jobs need it

    return schema_from_json(file.folder_types)


def partition_as_json(file: InputFile, parse_float: Callable[[str], Any] | None) -> dict[str, Any]:
    """Like `partition_below_input`, but with a table's numbers and bools as JSON gives them."""
    partition: dict[str, Any] = partition_below_input(file)
    for name, column in folder_types(file).items():
        if column.kind in ("bool", "int", "float", "decimal") and partition.get(name):
            partition[name] = json.loads(partition[name], parse_float=parse_float)
    return partition


def converted(partition: Partition, columns: Iterable[Column], file: InputFile) -> dict[str, Any]:
    """Return the values of those `columns` that the partition has, in their declared types."""
    return {c.name: _value(c, partition[c.name], file) for c in columns if c.name in partition}


def add_partition(rows: list[Any], partition: Mapping[str, Any]) -> None:
    """Add the columns to each row that is a dict, where it has no field of that name."""
    for name, value in partition.items():
        for row in rows:
            if type(row) is dict and name not in row:
                row[name] = value


def partition_in(folders: Iterable[str]) -> Partition:
    pairs = (folder.split("=", 1) for folder in folders if folder.find("=") > 0)
    return {_unescaped(n): None if text == HIVE_NULL else _unescaped(text) for n, text in pairs}


def _unescaped(text: str) -> str:
    with suppress(UnicodeError):  # then its % begins no escape
        return unquote(text, errors="strict")
    return text


def _value(column: Column, text: str | None, file: InputFile) -> Any:
    if text is None and not (column.is_optional or column.is_only_named):
        raise InputError(
            f"{file.source} is in a folder whose {column.name!r} is missing ({HIVE_NULL}). "
            f"If that is allowed, write {column.kind_name} | None"
        )
    try:
        return None if text is None else column.values([text])[0]
    except PARSE_ERRORS:
        raise InputError(
            f"{file.source} is in a folder whose {column.name!r} is {brief(text)}, which is not a "
            f"valid {column.kind_name}. Rename the folder, or read the column as str"
        ) from None
