"""Parquet, by pyarrow. A piece has the row groups whose middles fall in it."""

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from cartwheel.engine.blame import InputError, PluginError, brief
from cartwheel.engine.readers.file_kinds import check_written_as, remedy_if_not_parquet
from cartwheel.engine.readers.reading import InputFormat, Reading
from cartwheel.model.files import InputFile
from cartwheel.model.limits import MiB

# The most rows at a time, and about the most bytes
_AS_DICTS = 4096, 1 * MiB
_AS_ARROW = 65_536, 32 * MiB
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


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

    def read(self, reading: Reading) -> None:
        for first, at, records in self._batches(reading):
            reading.give(records, first.__add__, at)

    def _batches(self, reading: Reading) -> Iterator[tuple[int, int, list[Any]]]:
        parquet = importlib.import_module("pyarrow.parquet")
        most_rows, most_bytes = _AS_ARROW if self.batches else _AS_DICTS
        with _blaming(reading.file):
            table = parquet.ParquetFile(
                reading.raw, buffer_size=MiB, pre_buffer=False, page_checksum_verification=True
            )
            names = table.schema_arrow.names
            of_path = {n: v for n, v in _partition_of(reading.file).items() if n not in names}
            columns = self._chosen(names, of_path, reading.file)
            total, size, before = table.metadata.num_rows, reading.file.size, 0
            for number in range(table.num_row_groups):
                group = table.metadata.row_group(number)
                first, before = before + 1, before + group.num_rows
                middle = (2 * before - group.num_rows) * size // max(2 * total, 1)
                if not (group.num_rows and reading.piece.start <= middle < reading.piece.end):
                    continue
                fitting = most_bytes * group.num_rows // max(group.total_byte_size, 1)
                rows = min(max(fitting, 1), most_rows)
                for batch in table.iter_batches(rows, [number], columns, use_threads=False):
                    batch = _with_constants(batch, of_path, self.columns)  # noqa: PLW2901
                    records = [batch] if self.batches else _dicts(batch, reading.file)
                    yield first, (first + len(batch)) * size // total, records
                    first += len(batch)

    def _chosen(
        self, names: list[str], of_path: dict[str, Any], file: InputFile
    ) -> list[str] | None:
        """pyarrow would pass over a column that is not there."""
        if missing := [name for name in self.columns or () if name not in [*names, *of_path]]:
            raise InputError(f"{file.source} has no column {missing[0]!r}. It has {brief(names)}")
        return None if self.columns is None else [n for n in self.columns if n in names]


def _partition_of(file: InputFile) -> dict[str, str | None]:
    """Spark, Hive and pyarrow keep a column that they partition by in folder names alone."""
    pairs = (
        part.split("=", 1) for part in file.source.split("?")[0].split("/")[:-1] if "=" in part[1:]
    )
    return {unquote(name): None if text == _HIVE_NULL else unquote(text) for name, text in pairs}


def _with_constants(batch: Any, constants: dict[str, Any], chosen: Sequence[str] | None) -> Any:
    arrow = importlib.import_module("pyarrow")
    for name, value in constants.items():
        batch = batch.append_column(
            name, arrow.repeat(arrow.scalar(value, arrow.string()), len(batch))
        )
    return batch.select(chosen) if constants and chosen else batch


def _dicts(batch: Any, file: InputFile) -> list[Any]:
    try:
        return list(batch.to_pylist())
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{file.source} has a value that Python's own types cannot hold ({error}). "
            "Leave its column out, or use Parquet(batches=True), or declare pandas"
        ) from None


@contextmanager
def _blaming(file: InputFile) -> Iterator[None]:
    arrow = importlib.import_module("pyarrow")
    try:
        yield
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise InputError(
            f"{file.source} cannot be read as Parquet ({error}). {remedy_if_not_parquet(file)}"
        ) from None
