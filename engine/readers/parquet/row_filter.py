"""Applies Parquet's `filters` to a file: to its folders, its row groups and its rows."""

import functools
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from cartwheel.engine.errors import InputError, brief
from cartwheel.engine.readers.cell_parsers import PARSE_ERRORS, SCALARS
from cartwheel.engine.readers.columns import Column
from cartwheel.engine.readers.parquet.batches import BatchReader
from cartwheel.engine.readers.parquet.columns import Projection, Wanted, indexes_in
from cartwheel.engine.readers.parquet.conditions import ColumnTest, Incomparable
from cartwheel.engine.readers.parquet.filters import MEMBERSHIPS, Condition, Filters
from cartwheel.engine.readers.partitions import folder_types, partition_below_input, partition_of
from cartwheel.engine.tables.arrow_types import compute, pyarrow, storable
from cartwheel.model.job.inputs import InputFile


class FilterTests:
    """A job's filters. What is made ready or decided for one file is kept for the others."""

    def __init__(self, filters: Filters, wanted: Wanted | None) -> None:
        self.wanted = wanted or {}
        self.conditions = [condition for conditions in filters for condition in conditions]
        # The filters, with each condition's number in its place
        numbers = iter(range(len(self.conditions)))
        self.alternatives = [[next(numbers) for _ in conditions] for conditions in filters]
        self.on_column = functools.cache(self._on_column)
        self._text_matches = functools.cache(self._matches_as)

    def may_match(self, file: InputFile) -> bool:
        """Judge by the folders below the input. One above it may only look like a partition."""
        partition = partition_below_input(file)

        def may_hold(number: int) -> bool:
            column = self.conditions[number][0]
            with suppress(Incomparable):  # The file may have a column of that name itself.
                return column not in partition or self.folder_matches(
                    number, file, partition[column]
                )
            return True

        return any(all(map(may_hold, numbers)) for numbers in self.alternatives)

    def _on_column(self, number: int, stored: Any) -> ColumnTest:
        return ColumnTest(self.conditions[number], stored)

    def folder_matches(self, number: int, file: InputFile, text: str | None) -> bool:
        """Read a folder's text as its column's type if that is known, or else as the value's."""
        name = self.conditions[number][0]
        declared = self.wanted.get(name) or folder_types(file).get(name)
        kind = SCALARS.get(declared.kind) if declared else None
        return self._text_matches(number, text, kind or _kind_for(self.conditions[number]))

    def _matches_as(self, number: int, text: str | None, kind: Any) -> bool:
        name = self.conditions[number][0]
        try:
            column = Column(name, str if kind is bytes else kind, is_optional=kind is not str)
            value: Any = None if text is None else column.values([text])[0]
            cells = pyarrow().array([float(value) if _is_not_finite(value) else value])
        except PARSE_ERRORS:
            raise Incomparable(
                f"its folder has {brief(text)}, which is of another type. "
                "To compare it as text, give a str"
            ) from None
        return bool(self.on_column(number, cells.type).mask(cells)[0].as_py())


def _kind_for(condition: Condition) -> type:
    _, sign, given = condition
    values = given if sign in MEMBERSHIPS else (given,)
    value = next((each for each in values if each is not None), "")
    if isinstance(value, int | float) and not isinstance(value, bool):
        return Decimal
    return datetime if isinstance(value, date) else type(value)


def _is_not_finite(value: object) -> bool:
    return isinstance(value, Decimal) and not value.is_finite()


class RowFilter:
    """The filters as they apply to a file that has some `rows`."""

    def __init__(self, tests: FilterTests, file: InputFile, table: BatchReader, rows: int) -> None:
        self._tests = tests
        self._file = file
        self._partition = partition_of(file)
        self._own = [*table.schema.names, *indexes_in(table.schema, rows)]
        tested = (name for name, _, _ in tests.conditions if name in self._own)
        self._columns = Projection(dict.fromkeys(tested), file, table.schema, rows)
        self.stored_names = self._columns.stored_names or []
        # Every condition is checked, even if a folder has already decided.
        resolved = list(map(self._resolved, range(len(tests.conditions))))
        alternatives = ([resolved[number] for number in numbers] for numbers in tests.alternatives)
        self._alternatives = [
            [test for test in alternative if isinstance(test, ColumnTest)]
            for alternative in alternatives
            if all(alternative)
        ]
        leaves = [leaf.path for leaf in table.metadata.schema]
        self._leaves = {n: leaves.index(n) for n in self.stored_names if leaves.count(n) == 1}

    def may_match(self, group: Any) -> bool:
        def may_hold(test: ColumnTest) -> bool:
            leaf = self._leaves.get(test.column)
            return leaf is None or test.may_match(group.column(leaf).statistics, group.num_rows)

        return any(all(map(may_hold, tests)) for tests in self._alternatives)

    def matching(self, batch: Any, numbers: range) -> tuple[Any, Sequence[int]]:
        """Return those of these rows that match, and their numbers."""
        if not all(self._alternatives):
            return batch, numbers
        functions = compute()
        tested = self._columns.of(batch, numbers)
        masks = (
            functools.reduce(functions.and_, (test.mask(tested[test.column]) for test in tests))
            for tests in self._alternatives
        )
        picked = functions.indices_nonzero(functools.reduce(functions.or_, masks))
        if not len(picked):
            return batch[:0], ()
        found = functions.add(picked.cast("int64"), numbers.start).buffers()[1]
        return _taken(batch, picked), memoryview(found).cast("B").cast("q")[: len(picked)]

    def _resolved(self, number: int) -> ColumnTest | bool:
        """Return a condition's test or, if it is the same for all the file's rows, its outcome."""
        tests = self._tests
        name = tests.conditions[number][0]
        try:
            if name in self._own:
                return tests.on_column(number, self._columns.schema.field(name).type)
            if name in self._partition:
                return tests.folder_matches(number, self._file, self._partition[name])
            if (declared := tests.wanted.get(name)) and declared.nullable:
                return tests.folder_matches(number, self._file, None)
            known = list(dict.fromkeys([*self._own, *self._partition]))
            raise Incomparable(
                f"it has no column {name!r}. It has {brief(known)}. "
                "If only some files have it, declare it in columns, with | None"
            )
        except Incomparable as problem:
            raise InputError(
                f"{self._file.source} is to be filtered by {brief(tests.conditions[number])}, "
                f"but {problem}"
            ) from None


def _taken(batch: Any, rows: Any) -> Any:
    if not batch.num_columns:
        return batch[: len(rows)]
    try:
        return batch.take(rows)
    except NotImplementedError:  # Arrow cannot take from a column of views
        plain = pyarrow().schema([storable(field, is_of_batch=True) for field in batch.schema])
        return batch.cast(plain).take(rows).cast(batch.schema)
