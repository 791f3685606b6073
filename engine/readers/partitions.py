"""The columns that Spark, Hive and pyarrow keep only in `name=value` folders."""

import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from cartwheel.engine.errors import InputError, brief
from cartwheel.engine.readers.cell_parsers import PARSE_ERRORS
from cartwheel.engine.readers.columns import Column
from cartwheel.engine.readers.input_stream import Member
from cartwheel.model.job.inputs import InputFile, is_web, path_in

Partition = dict[str, str | None]

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(file: InputFile) -> Partition:
    """Return the columns of all the folders on a file's path."""
    folders = posixpath.normpath(path_in(file.source)).split("/")[:-1]
    return _parsed(map(_unescaped, folders) if is_web(file.source) else folders)


def partition_below_input(file: InputFile) -> Partition:
    """Return the columns of the folders between the input that the user named and the file."""
    if isinstance(file, Member):
        return partition_below_input(file.archive) | _parsed(file.name.split("/")[:-1])
    return _parsed(file.source.split("/")[-1 - file.depth : -1])


def converted(partition: Partition, columns: Iterable[Column], file: InputFile) -> dict[str, Any]:
    """Return the values of those `columns` that the partition has, in their declared types."""
    return {c.name: _value(c, partition[c.name], file) for c in columns if c.name in partition}


def add_partition(rows: list[Any], partition: Mapping[str, Any]) -> None:
    """Add the columns to each row that is a dict, where it has no field of that name."""
    for name, value in partition.items():
        for row in rows:
            if type(row) is dict and name not in row:
                row[name] = value


def _parsed(folders: Iterable[str]) -> Partition:
    pairs = (folder.split("=", 1) for folder in folders if folder.find("=") > 0)
    return {_unescaped(n): None if text == _HIVE_NULL else _unescaped(text) for n, text in pairs}


def _unescaped(text: str) -> str:
    with suppress(UnicodeError):  # then its % begins no escape
        return unquote(text, errors="strict")
    return text


def _value(column: Column, text: str | None, file: InputFile) -> Any:
    if text is None and not (column.is_optional or column.is_only_named):
        raise InputError(
            f"{file.source} is in a folder whose {column.name!r} is missing ({_HIVE_NULL}). "
            f"If that is allowed, write {column.kind_name} | None"
        )
    try:
        return None if text is None else column.values([text])[0]
    except PARSE_ERRORS:
        raise InputError(
            f"{file.source} is in a folder whose {column.name!r} is {brief(text)}, which is not a "
            f"valid {column.kind_name}. Rename the folder, or read the column as str"
        ) from None
