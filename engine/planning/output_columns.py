"""Settles the outputs' columns, from what the tasks that stored their rows have found."""

from collections import defaultdict
from collections.abc import Iterable

from cartwheel.engine.errors import PluginError
from cartwheel.engine.planning.table_schema import TablePlan, refusal_of_table, table_plan
from cartwheel.engine.tables.column_types import ColumnType, types_by_name
from cartwheel.engine.tables.findings import Findings
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.chunks import findings_for, options_for_chunks
from cartwheel.engine.writers.partitioned_chunks import PartitionsFound
from cartwheel.model.job.request import JobRequest

Found = Findings | PartitionsFound | ColumnType


class FoundColumns:
    """`found` has, by stage, the findings about its chunks and the schemas of its inputs."""

    def __init__(self, stages: dict[str, tuple[int, ...]], found: list[list[Found]]) -> None:
        self._of_output = {n: [f for s in own for f in found[s]] for n, own in stages.items()}
        schemas = (one for own in found for one in own if isinstance(one, ColumnType))
        self._input_types = types_by_name(schemas)

    def settled(self, options: dict[str, WriterOptions]) -> dict[str, WriterOptions]:
        settled: dict[str, WriterOptions] = {}
        for names in _tables_among(options):
            settled |= dict.fromkeys(names, self._settled(options[names[0]], names)[0])
        return settled

    def table(self, request: JobRequest, output: str, options: WriterOptions) -> TablePlan:
        settled, findings = self._settled(options, [output])
        found = [one for one in self._of_output[output] if isinstance(one, PartitionsFound)]
        try:
            return table_plan(request, output, settled, findings, found)
        except PluginError as error:
            raise refusal_of_table(output, error) from None

    def _settled(
        self, options: WriterOptions, outputs: Iterable[str]
    ) -> tuple[WriterOptions, Findings]:
        findings = findings_for(options)
        try:
            for one in (one for name in outputs for one in self._of_output[name]):
                if isinstance(one, Findings):
                    findings.merge(one)
            return options_for_chunks(options, findings, self._input_types), findings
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
