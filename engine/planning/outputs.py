"""Plans the stages that write a flow's outputs.

Most outputs are written in one round. If their columns must be found first, or their rows must be
gathered into files, one round stores the rows in chunks, and the next one writes those.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace

from cartwheel.engine.api.flow import Data
from cartwheel.engine.api.shuffle_spec import Reduction
from cartwheel.engine.errors import PluginError
from cartwheel.engine.planning.branch import Branch
from cartwheel.engine.planning.stage_planner import Planner
from cartwheel.engine.program import Program
from cartwheel.engine.serialization.identity import digest_of
from cartwheel.engine.serialization.pickler import dumps
from cartwheel.engine.writers.base import WriterOptions, writer_for
from cartwheel.model.execution.failures import JobRejected, TaskFailureError
from cartwheel.model.execution.plan import Stage, Target
from cartwheel.model.job.formats import output_format
from cartwheel.model.job.request import JobRequest
from cartwheel.model.job.tables import objection_to_dropping
from cartwheel.model.limits import LIMITS

# Runs a round that ends in these stages. Returns, for each stage of the job, what its tasks found.
RunRound = Callable[[tuple[int, ...]], Sequence[Sequence[bytes]]]


class OutputPlanner:
    def __init__(self, request: JobRequest, planner: Planner) -> None:
        self._request = request
        self._planner = planner
        self._writes_folder = request.destination is not None and request.destination.is_folder

    def targets(self, outputs: dict[str, Data], run_round: RunRound) -> list[Target]:
        """Plan the stages that write each output."""
        options = {name: _options_of(data, self._request) for name, data in outputs.items()}
        targets = {name: _target(name, own) for name, own in options.items()}
        if self._request.options.partition_by:
            _check_tables(self._request, options)
        roots = [data._node for data in outputs.values()]
        branches = dict(
            zip(outputs, self._planner.branches(roots, flow_goes_on=False), strict=True)
        )
        if not any(map(self._needs_chunks, options.values())):
            return [
                replace(target, stages=self._writing(branches[name], options[name]))
                for name, target in targets.items()
            ]
        stages = {name: self._chunking(branches[name], options[name]) for name in outputs}
        self._planner.chunked = sum(stages.values(), ())
        if self._request.purpose == "run":  # a dry run shows both rounds as one
            # Other jobs do not wait for this import.
            from cartwheel.engine.planning.output_columns import FoundColumns

            pickled = run_round(self._planner.chunked)
            found = FoundColumns(stages, [list(map(pickle.loads, own)) for own in pickled])
            if self._request.options.partition_by:
                for name, target in targets.items():
                    options[name], schema, kept = found.table(self._request, name, options[name])
                    targets[name] = replace(target, schema=schema, kept_partitions=kept)
            else:
                options |= found.settled({n: own for n, own in options.items() if _has_names(own)})
        return [
            replace(target, stages=self._writing_chunks(stages[name], options[name]))
            for name, target in targets.items()
        ]

    def _needs_chunks(self, options: WriterOptions) -> bool:
        format = output_format(options.format)
        if options.partition_by or options.part_rows:
            return True
        if not (format.parts_join or self._writes_folder):
            return True
        if options.declared is None:
            return format.schema is not None
        return format.schema == "types" and options.declared.is_open

    def _chunking(self, branches: list[Branch], writing: WriterOptions) -> tuple[int, ...]:
        """Plan the stages that store an output's rows, for the next round to write."""
        # Chunks do not hold the names that the job gave, so a resume may change those. Only where
        # they say which cells are a partition's do they count.
        unnamed = writing if writing.partition_by else replace(writing, columns=())
        identity = digest_of(repr(unnamed), bool(writing.columns))
        bound = (branch.bound_to("columns", identity) for branch in branches)
        shuffle = _shuffle_for(writing)
        return tuple(
            self._planner.close(branch, "chunks", writing=writing, outgoing=shuffle)
            for branch in bound
        )

    def _writing_chunks(self, parents: tuple[int, ...], writing: WriterOptions) -> tuple[int, ...]:
        if writing.partition_by:
            program = Program(incoming=_shuffle_for(writing), sides=(0,) * len(parents))
            stage = Stage("write", b"", parents=parents, input_kind="ranges")
            return self._writing([Branch(stage, program)], writing)
        if writing.part_rows:
            stages = [Stage("write", b"", parents=parents, input_kind="spans")]
        elif self._writes_folder or output_format(writing.format).parts_join:
            stages = [Stage("write", b"", parents=(one,), input_kind="runs") for one in parents]
        else:
            stages = [Stage("write", b"", parents=parents, input_kind="all")]
        return self._writing([Branch(stage) for stage in stages], writing)

    def _writing(self, branches: list[Branch], writing: WriterOptions) -> tuple[int, ...]:
        stages: list[int] = []
        for branch in branches:
            headers = LIMITS.tasks_per_stage if self._writes_folder else int(not stages)
            own = replace(writing, headers=headers)
            named = branch if branch.steps else branch.called("write")
            bound = named.bound_to("columns", digest_of(repr(own)), f" {writing.columns}")
            stages.append(self._planner.close(bound, "parts", writing=own))
        return tuple(stages)


def _options_of(data: Data, request: JobRequest) -> WriterOptions:
    names, declared = data._columns
    return WriterOptions(
        request.format,
        request.compression,
        names,
        declared=declared,
        partition_by=request.options.partition_by,
        part_rows=request.options.part_rows,
    )


def _target(name: str, options: WriterOptions) -> Target:
    declared = dumps(options.declared) if options.declared else b""
    return Target(name, (), options.columns, declared=declared)


def _has_names(options: WriterOptions) -> bool:
    """Whether its rows have named cells. The others are stored only for `--part-rows`."""
    return not options.part_rows or writer_for(options).names_columns


def _shuffle_for(options: WriterOptions) -> Callable[[], Reduction] | None:
    if not options.partition_by:
        return None
    from cartwheel.engine.writers.partitioned_chunks import by_partition

    return by_partition


def _check_tables(request: JobRequest, options: dict[str, WriterOptions]) -> None:
    """Refuse what can be known before any task runs."""
    from cartwheel.engine.planning.table_schema import check_partition_columns, refusal_of_table

    if objection := objection_to_dropping(request.earlier_tables, options):
        raise TaskFailureError(JobRejected(objection))
    for name, own in options.items():
        try:
            if own.declared:
                check_partition_columns(own.partition_by, own.declared.fields)
        except PluginError as error:
            raise refusal_of_table(name, error) from None
