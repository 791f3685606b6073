"""Settles the outputs' columns, from what the tasks that stored their rows have found."""

from collections import defaultdict

from cartwheel.engine.errors import PluginError
from cartwheel.engine.tables.column_types import ColumnType, types_by_name
from cartwheel.engine.tables.findings import Findings
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.chunks import findings_for, options_for_chunks


def with_found_columns(
    options: dict[str, WriterOptions],
    stages: dict[str, tuple[int, ...]],
    found: list[list[Findings | ColumnType]],
) -> dict[str, WriterOptions]:
    """`found` has, by stage, the findings about its chunks and the schemas of its inputs."""
    input_types = types_by_name(one for own in found for one in own if isinstance(one, ColumnType))
    settled: dict[str, WriterOptions] = {}
    for names in _tables_among(options):
        own = [one for name in names for stage in stages[name] for one in found[stage]]
        settled |= dict.fromkeys(names, _settled(options[names[0]], own, input_types))
    return settled


def _settled(
    options: WriterOptions,
    found: list[Findings | ColumnType],
    input_types: dict[str, list[ColumnType]],
) -> WriterOptions:
    findings = findings_for(options)
    try:
        for one in found:
            if isinstance(one, Findings):
                findings.merge(one)
        return options_for_chunks(options, findings, input_types)
    except PluginError as error:
        error.add_note("A resume would keep these rows, so submit the mended job anew")
        raise


def _tables_among(options: dict[str, WriterOptions]) -> list[list[str]]:
    """Group the outputs that must share a schema, as `day=1` and `day=2` do."""
    tables: defaultdict[object, list[str]] = defaultdict(list)
    for name, own in options.items():
        column, is_partition, _ = name.partition("=")
        tables[(column, own.columns, own.declared) if is_partition else name].append(name)
    return list(tables.values())
