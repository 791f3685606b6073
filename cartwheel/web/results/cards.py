"""What a job's page says of each of its outputs."""

from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from cartwheel.client.tables.rows import lacking_package
from cartwheel.engine.readers.partitions import Partition
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.formats import FILES
from cartwheel.model.reporting.column_types import kinds_in
from cartwheel.model.reporting.queries import JobView
from cartwheel.model.reporting.report import OutputStats
from cartwheel.web.results.conversions import NotConvertible, check_fits_a_sheet, is_slow, is_table
from cartwheel.web.results.preview import Preview, first_rows, preview_of_files, preview_of_rows
from cartwheel.web.results.stored import Result
from cartwheel.web.results.table import Table, types_of

_OUTPUTS_SHOWN = 10
_COLUMNS_LISTED = 1000
_PARTITIONS_LISTED = 10

_WORDS = {
    "bool": "true or false",
    "int": "whole number",
    "float": "number",
    "Decimal": "exact number",
    "str": "text",
    "bytes": "binary data",
    "date": "date",
    "time": "time of day",
    "datetime": "date and time",
    "timedelta": "duration",
    "UUID": "identifier",
    "list": "list",
    "dict": "named values",
    "struct": "named values",
    "JSON": "list or named values",
}
_MIXED = "mixed"


class ColumnType(NamedTuple):
    in_words: str
    may_be_empty: bool
    exact: str


@dataclass
class Card:
    stats: OutputStats
    types: dict[str, ColumnType]
    # The result, or why it cannot be had
    result: Result | None = None
    problem: str = ""
    preview: Preview = field(default_factory=Preview)
    partitions: list[Partition] = field(default_factory=list)
    has_csv: bool = False
    has_workbook: bool = False
    why_no_workbook: str = ""
    workbook_notes: list[str] = field(default_factory=list)


def results_of(view: JobView) -> list[Card]:
    return [_card(view, stats) for stats in view.report.outputs[:_OUTPUTS_SHOWN]]


def _card(view: JobView, stats: OutputStats) -> Card:
    listed = islice(types_of(stats).items(), _COLUMNS_LISTED)
    card = Card(stats, {name: _described(written) for name, written in listed})
    try:
        card.result = result = Result(view, stats.name)
    except InvalidRequest as refusal:
        card.problem = str(refusal)
        return card
    if stats.partitions:
        card.partitions = list(islice(result.partitions(), _PARTITIONS_LISTED))
    if result.format is FILES:
        card.preview = preview_of_files(result)
        return card
    table = Table(result)
    rows, why_so_few = first_rows(table)
    card.preview = preview_of_rows(table, rows, why_so_few)
    if is_table(result.format) and not lacking_package(result.format.name):
        card.has_csv = True
        try:
            check_fits_a_sheet(table, rows)
            card.has_workbook, card.workbook_notes = True, _on_its_workbook(table, card.types)
        except NotConvertible as refusal:
            card.why_no_workbook = str(refusal)
    return card


def _on_its_workbook(table: Table, types: dict[str, ColumnType]) -> list[str]:
    notes = ["A workbook this large takes a while to make."] if is_slow(table) else []
    format = table.result.format.name
    if not types and table.result.stats.rows and table.result.format.is_text:
        what = "cell" if format in ("csv", "tsv") else "date"
        notes.append(f"The columns' types are not known, so every {what} of the workbook is text.")
    elif format in ("csv", "tsv") and any(one.in_words == _MIXED for one in types.values()):
        notes.append("In the workbook, a mixed column is all text.")
    return notes


def _described(written: str) -> ColumnType:
    kinds = kinds_in(written)
    held = kinds - {"None"}
    if not held:
        return ColumnType("empty", False, written)
    if len(held) > 1 and held <= {"int", "float", "Decimal"}:
        held = {"float"}
    words = {_WORDS.get(kind, _MIXED) for kind in held}
    return ColumnType(words.pop() if len(words) == 1 else _MIXED, "None" in kinds, written)
