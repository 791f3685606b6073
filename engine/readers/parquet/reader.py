"""Reads Parquet, by pyarrow. A range of the file's bytes stands for that share of its rows."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.errors import InputError
from cartwheel.engine.kernel import arrow_rows
from cartwheel.engine.kernel.from_arrow import ArrowValueError
from cartwheel.engine.readers.base import InputFormat, ReadContext
from cartwheel.engine.readers.enums import Maker, member_maker
from cartwheel.engine.readers.file_kinds import check_written_as, remedy_if_not_parquet
from cartwheel.engine.readers.parquet.batches import BatchReader
from cartwheel.engine.readers.parquet.columns import Projection, wanted_columns
from cartwheel.engine.readers.parquet.filters import checked_filters
from cartwheel.engine.readers.parquet.row_filter import FilterTests, RowFilter
from cartwheel.engine.tables.arrow_types import pyarrow
from cartwheel.model.execution.plan import FileRange
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS, MiB

# The most rows at a time, and about the most bytes
_DICT_BATCH = 4096, 1 * MiB
_ARROW_BATCH = 65_536, 32 * MiB
# The most tasks that share a row group. Each decodes it from its start, so more would be waste.
_PIECES = 16


@dataclass(frozen=True)
class Parquet(InputFormat):
    """Each row is a dict of `columns`, by default all of them.

    `columns` is a list of names, or a schema such as `{"year": int, "coupon": str | None}`.
    With `batches`, each record is instead a `pyarrow.RecordBatch` of up to 65,536 rows.
    `filters` pick rows as in pyarrow: `[("year", "=", 1995), ("state", "in", ["CA", "NY"])]`.
    """

    unit = "row"
    columns: Any = None
    batches: bool = False
    filters: Any = None

    def __post_init__(self) -> None:
        wanted_columns(self.columns)
        if self.filters is not None:
            object.__setattr__(self, "filters", checked_filters(self.filters))

    def check(self, file: InputFile) -> None:
        check_written_as(file, "Parquet()", "parquet")

    def worth_reading(self, files: Sequence[InputFile]) -> Sequence[InputFile]:
        return files if self.filters is None else list(filter(self._tests.may_match, files))

    def is_splittable(self, file: InputFile, encoding: str) -> bool:
        return True

    def read(self, context: ReadContext) -> None:
        with_members = member_maker(self.columns)
        file = context.file

        def emit(projection: Projection, stored: Any, numbers: Sequence[int], at: int) -> None:
            try:
                with _as_input_errors(file):
                    batch = projection.of(stored, numbers)
                records = [batch] if self.batches else _dicts(batch, with_members, file)
            except InputError:
                if self.batches or len(numbers) == 1:
                    raise
            else:
                context.emit(records, lambda index: numbers[index] + 1, at)
                return
            # The rows before the bad one may be all that the job wants.
            for half in (slice(len(numbers) // 2), slice(len(numbers) // 2, None)):
                emit(projection, stored[half], numbers[half], at)

        for projection, stored, numbers, at in self._batches(context):
            if not numbers:
                context.emit([], int, at)  # which shows that the task is getting on
                continue
            wanted = context.claim_rows(len(numbers)) if self.batches else len(numbers)
            emit(projection, stored[:wanted], numbers[:wanted], at)

    @functools.cached_property
    def _tests(self) -> FilterTests:
        return FilterTests(self.filters, wanted_columns(self.columns))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_tests"}

    def _batches(
        self, context: ReadContext
    ) -> Iterator[tuple[Projection, Any, Sequence[int], int]]:
        """Yield the matching rows as stored, their numbers, and the byte that they reach."""
        most_rows, most_bytes = _ARROW_BATCH if self.batches else _DICT_BATCH
        file = context.file
        with _as_input_errors(file):
            table = BatchReader(context)
            groups = list(map(table.metadata.row_group, range(table.metadata.num_row_groups)))
            # Not the footer's own count, which some writers leave at 0.
            total = sum(group.num_rows for group in groups)
            projection = Projection(wanted_columns(self.columns), file, table.schema, total)
            context.meter.input_schemas.setdefault(projection.schema.serialize().to_pybytes())
            names, row_filter = projection.stored_names, None
            if self.filters is not None and total:
                row_filter = RowFilter(self._tests, file, table, total)
                if names is not None:
                    names = list(dict.fromkeys(names + row_filter.stored_names))
            rows = range(0)
            for number, group in enumerate(groups):
                rows = range(rows.stop, rows.stop + group.num_rows)
                fitting = most_bytes * len(rows) // max(group.total_byte_size, 1)
                size = min(max(fitting, 1), most_rows)
                piece = self._piece_rows(len(rows), size, file)
                share = _share_of(rows, piece, total, context.file_range)
                if share and row_filter and not row_filter.may_match(group):
                    continue
                for start, batch in _within(share, table.batches(size, number, names), rows.start):
                    numbers = range(start, start + len(batch))
                    found = row_filter.matching(batch, numbers) if row_filter else (batch, numbers)
                    yield projection, *found, numbers.stop * file.size // total

    def _piece_rows(self, group_rows: int, batch_rows: int, file: InputFile) -> int:
        """Return the size of the pieces in which tasks share a row group."""
        piece = max(-(-group_rows // _PIECES), 1)
        if not self.batches:
            return piece
        # Decoding is most of the work on batches, and a large file has groups for many tasks.
        if file.size > LIMITS.most_split_bytes:
            return piece * _PIECES
        return -(-piece // batch_rows) * batch_rows


def _dicts(batch: Any, with_members: Maker | None, file: InputFile) -> list[Any]:
    try:
        rows = arrow_rows(batch)
        return rows if with_members is None else list(map(with_members, rows))
    except ArrowValueError as error:
        raise InputError(
            f"{file.source} cannot be read as dicts: {error}. "
            "You can leave the column out, or use Parquet(batches=True)"
        ) from None
    except ValueError as error:
        raise InputError(f"{file.source} has a value that its enum lacks: {error}") from None


def _share_of(rows: range, piece: int, total: int, file_range: FileRange) -> range:
    """Return the rows of the pieces whose middles fall in the range."""
    ours = []
    for start in rows[::piece]:
        stop = min(start + piece, rows.stop)
        middle = (start + stop) * file_range.file.size // (2 * total)
        if file_range.start <= middle < file_range.end:
            ours += [start, stop]
    return range(ours[0], ours[-1]) if ours else range(0)


def _within(share: range, batches: Iterator[Any], start: int) -> Iterator[tuple[int, Any]]:
    """Cut batches that begin at the row `start` down to a share, and yield where each begins."""
    while start < share.stop and (batch := next(batches, None)) is not None:
        first = max(start, share.start)
        if first < start + len(batch):
            yield first, batch[first - start : share.stop - start]
        start += len(batch)


@contextmanager
def _as_input_errors(file: InputFile) -> Iterator[None]:
    arrow = pyarrow()
    try:
        yield
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise InputError(
            f"{file.source} cannot be read as Parquet ({error}). {remedy_if_not_parquet(file)}"
        ) from None
