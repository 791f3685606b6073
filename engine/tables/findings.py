"""What a task has found out about an output's columns, and what all its tasks have together."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.cells import is_record
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.engine.kernel.text_cells import flattened
from cartwheel.engine.tables.naming import ColumnId, check_width, column_names, pair_layout
from cartwheel.engine.tables.observed import Observed, observed_row
from cartwheel.model.execution.layout import Layout, Spread, joined, width_of
from cartwheel.model.limits import LIMITS

_SAMPLE_CHARS = 50


@dataclass
class Findings:
    # Whether the format must know every column. If not, fields past the limit go unrecorded.
    needs_all: bool
    # Its fields are the ids of the columns, in the order that they first appeared.
    rows: Observed = field(default_factory=Observed)
    layout: Layout = 0
    # A pair for each layout, and for each of its cells with and without None
    samples: dict[tuple[Layout, int, bool], tuple[Any, Any]] = field(default_factory=dict)

    def note_row(self, row: Observed) -> None:
        known = self.rows.fields
        unknown = [id for id in row.fields if id not in known]
        if excess := set(unknown[LIMITS.columns - len(known) :]):
            if self.needs_all or not all(isinstance(id, str) for id in excess):
                raise too_many_columns()
            row = replace(row, fields={i: s for i, s in row.fields.items() if i not in excess})
        self.rows.merge(row)

    def note_layout(self, layout: Layout) -> None:
        self.layout = joined([Spread(self.layout), Spread(layout)]).widest

    def note_sample(self, key: Any, value: Any) -> None:
        """Keep enough of the pair to check it against the job's names, once widths are known."""
        sample = _outline(key), {} if is_record(value) else _outline(value)
        layout = pair_layout(key, value)
        for number, cell in enumerate(flattened(sample) or [None]):
            self.samples.setdefault((layout, number, cell is None), sample)

    def merge(self, other: "Findings") -> None:
        self.note_row(other.rows)
        self.note_layout(other.layout)
        self.samples = self.samples | other.samples

    def identity(self) -> str:
        """Return text that is equal for findings that differ only in their examples."""
        return repr((self.rows, self.layout, list(self.samples)))

    def named(self, columns: tuple[str, ...]) -> tuple[Observed, dict[ColumnId, str]]:
        """Return the rows with their fields by name and in order, and the name of each id."""
        if width_of(self.layout) > LIMITS.columns + 2:
            raise too_many_columns()
        for key, value in self.samples.values():
            check_width(key, value, self.layout, columns)
        names = column_names(self._ids(), self.layout, columns)
        cells = {name: self._merged(ids) for name, ids in names.items()}
        if self.rows.kinds and not cells:  # a row needs a column to be written in
            cells = dict.fromkeys(("key", "value"), Observed(has_none=True))
        return observed_row(cells), {id: name for name, ids in names.items() for id in ids}

    def _ids(self) -> list[ColumnId]:
        """Leave out the places that only held None in place of a named tuple."""
        fields = self.rows.fields
        labelled = [id[0] for id in fields if not isinstance(id, str) and id[1]]
        above = {path[:end] for path in labelled for end in range(len(path))}
        return [
            id for id in fields if isinstance(id, str) or id[0] not in above or fields[id].kinds
        ]

    def _merged(self, ids: Iterable[ColumnId]) -> Observed:
        seen = Observed(has_none=not ids and bool(self.rows.kinds))
        for id in ids:
            seen.merge(self.rows.fields[id])
            seen.has_none |= self.rows.may_lack(id)
        return seen


def _outline(item: Any) -> Any:
    if isinstance(item, tuple):
        return tuple(map(_outline, item))
    cell = plain_scalar(item)
    is_short = type(cell) is str and len(cell) <= _SAMPLE_CHARS
    return cell if is_short or cell is None or type(cell) in (bool, int, float) else ...


def too_many_columns() -> PluginError:
    return PluginError(
        f"the output would have over {LIMITS.columns:,} columns, one for each key of its dicts or "
        "place in its tuples. Write jsonl or tsv, or put the dict in a tuple to make it one cell"
    )
