"""Reads the row groups of a Parquet file in batches, as they are stored."""

import functools
import importlib
from collections.abc import Iterator
from typing import Any

from cartwheel.engine.errors import InputError
from cartwheel.engine.readers.base import ReadContext
from cartwheel.engine.tables.arrow_types import compute, pyarrow
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import MiB

_MOST_MICROSECONDS = (1 << 63) // 1000 - 1


class BatchReader:
    """Reads a file in batches. INT96 columns are read in two units, to choose the exact one."""

    def __init__(self, context: ReadContext) -> None:
        self._file = context.file
        opened = functools.partial(
            importlib.import_module("pyarrow.parquet").ParquetFile,
            context.raw,
            buffer_size=MiB,
            pre_buffer=False,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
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
    has_digits = is_far = False
    for micros, nanos in zip(_leaves(in_micros), _leaves(in_nanos), strict=True):
        if micros.type != nanos.type:
            counts = micros.cast("int64")
            # This product wraps around just as the nanoseconds did.
            has_digits |= not compute().multiply(counts, 1000).equals(nanos.cast("int64"))
            is_far |= (compute().max(compute().abs(counts)).as_py() or 0) > _MOST_MICROSECONDS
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
        is_struct = pyarrow().types.is_struct(array.type)
        for inner in array.flatten() if is_struct else [array.values]:
            yield from _leaves(inner)
