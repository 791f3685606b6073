"""The first of the two stages that write a table: it stores rows, and finds their columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.rows import Row, Template, named_twice
from cartwheel.engine.tables.arrow_columns import conformed, serialized
from cartwheel.engine.tables.arrow_types import from_arrow_schema
from cartwheel.engine.tables.column_types import ColumnType
from cartwheel.engine.tables.findings import Findings
from cartwheel.engine.tables.fitting import misfit
from cartwheel.engine.tables.inference import (
    bounded,
    chosen_type,
    inferred_type,
    settled,
    text_type,
)
from cartwheel.engine.tables.naming import ColumnId, pair_layout, places_of
from cartwheel.engine.tables.observed import Observed, observed_row
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.checking import RowChecker
from cartwheel.engine.writers.rows import RowWriter, StoredChunk, in_slices
from cartwheel.model.job.formats import output_format


class ChunkMaker(RowChecker):
    """Gives `store` each chunk, under the key (). Its columns go by id until all are known."""

    def __init__(self, options: WriterOptions, store: Callable[[Any, StoredChunk], object]) -> None:
        super().__init__(options)
        self._store = store
        self._batch_schema = None
        self.findings = findings_for(options)
        self.rows = 0

    def template_for(self, key: Any, value: Any) -> Template:
        self.findings.note_layout(pair_layout(key, value))
        return tuple(places_of(key, value)), {}

    def admit(self, key: Any, value: Any, row: Row, novel: list[Any]) -> None:
        names, _ = super().template_for(key, value)
        if taken := row.keys() & set(names):
            raise named_twice(min(taken))
        name_of: dict[ColumnId, str] = dict(zip(places_of(key, value), names, strict=True))
        name_of |= {id: id for id in row if isinstance(id, str)}
        named = {name_of[id]: cell for id, cell in row.items()}
        seen = self.checked(key, value, named, [name_of[id] for id in novel])
        seen.locate(f"in the row {brief(value)}" if key == () else f"at key {brief(key)}")
        self._note(observed_row({id: seen.fields[name_of[id]] for id in novel}, row), name_of)
        if self.options.columns:
            self.findings.note_sample(key, value)

    def _note(self, row: Observed, name_of: dict[Any, str]) -> None:
        self.findings.note_row(row)
        for id, added in row.fields.items() if self.is_typed else ():
            # Types that disagree fail now, while the row's place is known.
            inferred_type(self.findings.rows.fields[id], name_of[id], only=added)

    def write(self, rows: list[Row]) -> None:
        self.rows += len(rows)
        in_one_file = min(self.rows, self.options.part_rows or self.rows)
        cast(RowWriter, self.writer_class).check_row_count(in_one_file)
        self._store_rows((), rows)

    def flush(self) -> None:
        self.row_sink.flush()

    def for_driver(self) -> dict[str, object]:
        """Return what it has found, by a text that is equal for repeats."""
        return {self.findings.identity(): self.findings}

    def _store_rows(self, key: Any, rows: list[Row]) -> None:
        columns = self._columns()
        for some in in_slices(rows, len(columns) if self.findings.needs_all else 1):
            chunk = cast(RowWriter, self.writer_class).packed(some, columns, self.options)
            self._store(key, (len(some), chunk))

    def _columns(self) -> dict[ColumnId, Observed]:
        seen = self.findings.rows.fields
        # In the order that the output is likely to have, a chunk needs the least work later.
        places = {name: number for number, name in enumerate(self.options.columns)}
        ids = sorted(seen, key=lambda id: places.get(id, len(places)) if type(id) is str else -1)
        return {id: seen[id] for id in ids} if places else seen

    def takes_whole(self, batch: Any) -> bool:
        if not len(batch):
            columns = {} if self.declared else from_arrow_schema(batch.schema).fields
            fields = {name: Observed(type_if_empty=column) for name, column in columns.items()}
            self.findings.note_row(Observed(fields=fields))
            return True
        if self.is_typed and self.declared:
            batch = conformed(batch, self.declared)
        if not self.is_typed or batch is None:
            return False
        if batch.schema != self._batch_schema:
            cells = self._observed_columns(batch.schema)
            self._note(observed_row(cells), {name: name for name in cells})
            self._batch_schema = batch.schema
        self.rows += len(batch)
        self._store_batch(batch)
        return True

    def _observed_columns(self, schema: Any) -> dict[str, Observed]:
        from cartwheel.engine.writers.parquet import observed_columns

        # Under a schema, its nulls have been checked.
        return observed_columns(schema, may_be_null=not self.declared)

    def _store_batch(self, batch: Any) -> None:
        self._store((), (len(batch), serialized(batch)))


def findings_for(options: WriterOptions) -> Findings:
    return Findings(needs_all=bool(output_format(options.format).schema or options.partition_by))


def options_for_chunks(
    options: WriterOptions, findings: Findings, input_types: Mapping[str, Sequence[ColumnType]]
) -> WriterOptions:
    """Return how to write the chunks that all these findings are about."""
    rows, names = findings.named(options.columns)
    is_typed = output_format(options.format).schema == "types"
    declared = options.declared
    if declared and is_typed:
        declared = settled(bounded(declared), rows, "")
    # Only now do the cells of rows that needed padding have their names.
    if declared and (found := misfit(rows, declared)):
        raise PluginError(f"a row does not fit the schema: {found}")
    if not is_typed:
        schema = {name: text_type(seen) for name, seen in rows.fields.items()}
    elif declared:
        schema = declared.fields
    else:
        schema = {
            name: bounded(chosen_type(seen, name, input_types.get(name, ())))
            for name, seen in rows.fields.items()
        }
    return replace(options, schema=schema, chunk_names=names)
