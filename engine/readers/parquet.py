"""Reads Parquet, by pyarrow. A range has the row groups whose middles fall in it."""

import functools
import importlib
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from cartwheel.engine.errors import InputError, PluginError, brief
from cartwheel.engine.readers.base import InputFormat, ReadContext
from cartwheel.engine.readers.file_kinds import check_written_as, remedy_if_not_parquet
from cartwheel.model.job.inputs import InputFile, is_web, path_in
from cartwheel.model.limits import MiB

# The most rows at a time, and about the most bytes
_DICT_BATCH = 4096, 1 * MiB
_ARROW_BATCH = 65_536, 32 * MiB
_MOST_MICROSECONDS = (1 << 63) // 1000 - 1
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")

# The columns that are not among a file's own: one value for all its rows, or one for each
_ExtraColumns = dict[str, str | range | None]


@dataclass(frozen=True)
class Parquet(InputFormat):
    """Each row is a dict of `columns`, by default all of them.

    With `batches`, each record is instead a `pyarrow.RecordBatch` of up to 65,536 rows.
    """

    unit = "row"
    columns: Sequence[str] | None = None
    batches: bool = False

    def __post_init__(self) -> None:
        names = self.columns
        if names is not None and (
            isinstance(names, str) or not all(isinstance(name, str) for name in names)
        ):
            raise PluginError(f"Parquet's columns must be a list of names, not {brief(names)}")

    def check(self, file: InputFile) -> None:
        check_written_as(file, "Parquet()", "parquet")

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        return True

    def read(self, context: ReadContext) -> None:
        for first, at, records in self._batches(context):
            context.emit(records, first.__add__, at)

    def _batches(self, context: ReadContext) -> Iterator[tuple[int, int, list[Any]]]:
        most_rows, most_bytes = _ARROW_BATCH if self.batches else _DICT_BATCH
        file = context.file
        file_range = context.file_range
        with _as_input_errors(file):
            table = _BatchReader(context)
            groups = list(map(table.metadata.row_group, range(table.metadata.num_row_groups)))
            # Not the footer's own count, which some writers leave at 0.
            total = sum(group.num_rows for group in groups)
            before = 0
            extra = _partition_of(file) | _index_in(table.schema, total)
            extra = {n: value for n, value in extra.items() if n not in table.schema.names}
            columns = self._chosen(table.schema.names, extra, file)
            for number, group in enumerate(groups):
                first = before + 1
                before += group.num_rows
                middle = (2 * before - group.num_rows) * file.size // max(2 * total, 1)
                if not (group.num_rows and file_range.start <= middle < file_range.end):
                    continue
                fitting = most_bytes * group.num_rows // max(group.total_byte_size, 1)
                for stored in table.batches(min(max(fitting, 1), most_rows), number, columns):
                    batch = self._with_columns(stored, extra, first - 1, file)
                    records = [batch] if self.batches else _dicts(batch, file)
                    yield first, (first + len(batch)) * file.size // total, records
                    first += len(batch)

    def _chosen(self, names: list[str], extra: _ExtraColumns, file: InputFile) -> list[str] | None:
        """Return the columns to read, and refuse a missing one, which pyarrow would ignore."""
        if missing := [name for name in self.columns or () if name not in [*names, *extra]]:
            raise InputError(f"{file.source} has no column {missing[0]!r}. It has {brief(names)}")
        return None if self.columns is None else [n for n in self.columns if n in names]

    def _with_columns(self, batch: Any, extra: _ExtraColumns, start: int, file: InputFile) -> Any:
        arrow = importlib.import_module("pyarrow")
        for name, value in extra.items():
            if self.columns and name not in self.columns:
                continue
            if isinstance(value, range):
                column = arrow.array(value[start : start + len(batch)], arrow.int64())
            elif _NOT_UTF_8.search(f"{name}{value}"):
                raise InputError(
                    f"{file.source} is in a folder whose name is not UTF-8, so {name!r} cannot be "
                    "a column. Rename the folder, or pick others with Parquet(columns=...)"
                )
            else:
                column = arrow.repeat(arrow.scalar(value, arrow.string()), len(batch))
            batch = batch.append_column(name, column)
        return batch.select(self.columns) if extra and self.columns else batch


class _BatchReader:
    """Reads a file in batches. INT96 columns are read in two units, to choose the exact one."""

    def __init__(self, context: ReadContext) -> None:
        self._file = context.file
        opened = functools.partial(
            importlib.import_module("pyarrow.parquet").ParquetFile,
            context.raw,
            buffer_size=MiB,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        self._in_micros = opened(coerce_int96_timestamp_unit="us")
        self.metadata = self._in_micros.metadata
        self.schema = self._in_micros.schema_arrow
        self._in_nanos = opened(metadata=self.metadata)
        fields = zip(self.schema, self._in_nanos.schema_arrow, strict=True)
        self._int96 = [one.name for one, other in fields if one.type != other.type]

    def batches(self, rows: int, group: int, columns: list[str] | None) -> Iterator[Any]:
        batches = self._in_micros.iter_batches(rows, [group], columns, use_threads=False)
        if not (int96 := [name for name in self._int96 if columns is None or name in columns]):
            yield from batches
            return
        again = self._in_nanos.iter_batches(rows, [group], int96, use_threads=False)
        for batch, in_nanos in zip(batches, again, strict=True):
            for name in int96:
                column = _exact_times(name, batch[name], in_nanos[name], self._file)
                batch = batch.set_column(batch.schema.names.index(name), name, column)  # noqa: PLW2901
            yield batch


def _exact_times(name: str, in_micros: Any, in_nanos: Any, file: InputFile) -> Any:
    """Return whichever reading of an INT96 column, Spark's and Hive's timestamp, lost nothing.

    Nanoseconds end in 1677 and 2262, and pyarrow wraps around past them. Microseconds drop digits.
    """
    compute = importlib.import_module("pyarrow.compute")
    has_digits = is_far = False
    for micros, nanos in zip(_leaves(in_micros), _leaves(in_nanos), strict=True):
        if micros.type != nanos.type:
            counts = micros.cast("int64")
            # This product wraps around just as the nanoseconds did.
            has_digits |= not compute.multiply(counts, 1000).equals(nanos.cast("int64"))
            is_far |= (compute.max(compute.abs(counts)).as_py() or 0) > _MOST_MICROSECONDS
    if has_digits and is_far:
        raise InputError(
            f"{file.source} has both nanoseconds and years outside 1678 to 2261 in its column "
            f"{name!r}, and no type holds both. Leave it out, or have it written in microseconds"
        )
    return in_nanos if has_digits else in_micros


def _leaves(array: Any) -> Iterator[Any]:
    if not array.type.num_fields:
        yield array
    else:
        is_struct = importlib.import_module("pyarrow").types.is_struct(array.type)
        for inner in array.flatten() if is_struct else [array.values]:
            yield from _leaves(inner)


def _partition_of(file: InputFile) -> _ExtraColumns:
    """Return the columns that Spark, Hive and pyarrow keep only in the names of folders."""
    folders = posixpath.normpath(path_in(file.source)).split("/")[:-1]
    if is_web(file.source):
        folders = list(map(_unescaped, folders))
    pairs = (folder.split("=", 1) for folder in folders if folder.find("=") > 0)
    return {_unescaped(n): None if text == _HIVE_NULL else _unescaped(text) for n, text in pairs}


def _unescaped(text: str) -> str:
    with suppress(UnicodeError):  # then its % begins no escape
        return unquote(text, errors="strict")
    return text


def _index_in(schema: Any, rows: int) -> _ExtraColumns:
    """Return pandas' named range indexes, of which it stores only the ends and the step."""
    ranges: _ExtraColumns = {}
    for index in (schema.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") is not None:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == rows:  # otherwise it is of a table that these rows were taken from
                ranges[str(index["name"])] = values
    return ranges


def _dicts(batch: Any, file: InputFile) -> list[Any]:
    arrow = importlib.import_module("pyarrow")
    try:
        for column in batch.columns:
            if column.type == arrow.time64("ns"):
                column.cast(arrow.time64("us"))  # fails where to_pylist might drop digits
        return list(batch.to_pylist())
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{file.source} has a value that Python's own types cannot hold ({error}). "
            "Leave its column out, or use Parquet(batches=True). "
            "For a timestamp's nanoseconds, it is enough to declare pandas"
        ) from None


@contextmanager
def _as_input_errors(file: InputFile) -> Iterator[None]:
    arrow = importlib.import_module("pyarrow")
    try:
        yield
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise InputError(
            f"{file.source} cannot be read as Parquet ({error}). {remedy_if_not_parquet(file)}"
        ) from None
