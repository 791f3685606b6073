"""Names a pair's cells, and checks them against the format and the declared schema.

The kernel brings only the few rows that are unlike earlier ones, while their place is known.
"""

from collections.abc import Callable
from itertools import repeat
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import Mapper, RowSink, Sink
from cartwheel.engine.kernel.cells import is_batch, is_record, plain_cell, too_deep
from cartwheel.engine.kernel.named_tuples import fields_of
from cartwheel.engine.kernel.rows import Row, Template, named_twice
from cartwheel.engine.kernel.text_cells import BadValue, encodable
from cartwheel.engine.tables import naming
from cartwheel.engine.tables.arrow_columns import batches_in, rows_in
from cartwheel.engine.tables.fitting import misfit
from cartwheel.engine.tables.inference import bounded, inferred_type
from cartwheel.engine.tables.observed import Observed, observe, observed_row
from cartwheel.engine.writers.base import WriterOptions, writer_for
from cartwheel.model.execution.layout import Layout
from cartwheel.model.job.formats import PAIRS, output_format
from cartwheel.model.limits import LIMITS


class RowChecker:
    """A RowHandler that only checks. It keeps nothing, so `--skip-bad` can go on after an error."""

    def __init__(self, options: WriterOptions) -> None:
        self.options = options
        self.writer_class = writer_for(options)
        self.is_typed = output_format(options.format).schema == "types"
        declared = options.declared
        self.declared = bounded(declared) if declared and self.is_typed else declared
        self.row_sink = RowSink(self, self.is_typed)

    def sink(self) -> Sink:
        """Return the sink that takes the pairs."""
        within = self.declared.all_within() if self.declared else []
        if not any(part.parts for part in within[1:]):
            return self.row_sink  # a flat named tuple spreads over its columns as it is
        if not (structs := {tuple(part.fields) for part in within if part.takes_tuples}):
            return self.row_sink
        return Mapper(lambda key, value: [(key, _with_structs(value, structs))], self.row_sink)

    def layout_for(self, key: Any, value: Any) -> Layout:
        return naming.pair_layout(key, value)

    def awaits_padding(self, key: Any, value: Any) -> bool:
        """Return whether the names of its cells depend on rows that this task may never see."""
        return not self.options.layout and naming.may_need_padding(key, value, self.options.columns)

    def template_for(self, key: Any, value: Any) -> Template:
        layout = self.layout_for(key, value)
        self._check_width(key, value, layout)
        places = naming.places_of(key, value)
        names = naming.column_names(places, layout, self.options.columns)
        name_of = {id: name for name, ids in names.items() for id in ids}
        if shared := [name for name, ids in names.items() if len(ids) > 1]:
            raise named_twice(shared[0])
        return tuple(name_of[place] for place in places), dict.fromkeys(names)

    def admit(self, key: Any, value: Any, row: Row, novel: list[Any]) -> None:
        self.checked(key, value, row, novel)

    def checked(self, key: Any, value: Any, row: Row, novel: list[str]) -> Observed:
        """Return which fields a row has and what its novel ones hold, or raise an error."""
        self._check_width(key, value, self.layout_for(key, value))
        seen = observed_row({name: observe(row[name]) for name in novel}, present=row)
        is_named = not self.awaits_padding(key, value)
        if self.declared and is_named and (found := misfit(seen, self.declared)):
            raise BadValue(f"a row does not fit the schema: {found}")
        for name, cell in seen.fields.items():
            if output_format(self.options.format).schema or self.options.partition_by:
                encodable(name)
            if self.is_typed:
                inferred_type(cell, name)
            else:
                self.writer_class.check_cell(row[name], name)
        return seen

    def _check_width(self, key: Any, value: Any, layout: Layout) -> None:
        if not self.options.columns or self.awaits_padding(key, value):
            return
        try:
            naming.check_width(key, value, layout, self.options.columns)
        except PluginError as error:
            # Like any row that does not fit a schema, it can be skipped.
            raise (BadValue if self.declared else PluginError)(error) from None

    def write(self, rows: list[Row]) -> None:
        """Drop the rows, which have been checked."""

    def add_batch(self, batch: Any) -> None:
        for part in batches_in(batch):
            self.row_sink.flush()
            if isinstance(part, list) or not self.takes_whole(part):
                self.row_sink.add_pairs(zip(repeat(()), rows_in(part)))

    def takes_whole(self, batch: Any) -> bool:
        """Take a batch as it is, or return False to get its rows."""
        return False


def _with_structs(item: Any, structs: set[tuple[str, ...]], depth: int = 0) -> Any:
    """Turn the named tuples that have these fields into dicts, so that each is one cell."""
    if depth > LIMITS.cell_depth:
        raise too_deep()
    if (fields := fields_of(type(item))) in structs:
        item = dict(zip(fields, item, strict=True))
    if is_record(item):
        return {n: _with_structs(cell, structs, depth + 1) for n, cell in plain_cell(item).items()}
    if isinstance(item, list | tuple):
        parts = [_with_structs(part, structs, depth + 1) for part in item]
        return tuple(parts) if isinstance(item, tuple) else parts
    return item


def checked_by_schema(options: WriterOptions, then: Sink) -> Sink:
    """Hold pairs to the declared schema, for a writer that takes them as they are."""
    return _after(RowChecker(options).sink().add, then)


def checked_early(options: WriterOptions, then: Sink) -> Sink:
    """Return a sink that fails as writing each pair would, and otherwise passes it on."""
    writer = writer_for(options)
    sinks = [RowChecker(options).sink()] if writer.names_columns or options.declared else []
    if not writer.names_columns and options.format != PAIRS.name:
        sinks.append(writer.checking_sink(options))

    def check(key: Any, value: Any) -> None:
        for sink in () if is_batch(value) else sinks:  # a batch is too costly to check twice
            sink.add(key, value)

    return _after(check, then) if sinks else then


def _after(check: Callable[[Any, Any], None], then: Sink) -> Sink:
    def checked(key: Any, value: Any) -> list[tuple[Any, Any]]:
        check(key, value)
        return [(key, value)]

    return Mapper(checked, then)
