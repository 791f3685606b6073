"""Plans the stages that write a flow's outputs.

Most outputs are written in one round. If their columns must be found first, or one task must write
the file, one round stores the rows in chunks, and the next one writes those.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace

from cartwheel.engine.api.flow import Data
from cartwheel.engine.planning.branch import Branch
from cartwheel.engine.planning.stage_planner import Planner
from cartwheel.engine.serialization.identity import digest_of
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.model.execution.plan import Stage
from cartwheel.model.job.formats import output_format
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS

# Runs a round that ends in these stages. Returns, for each stage of the job, what its tasks found.
RunRound = Callable[[tuple[int, ...]], Sequence[Sequence[bytes]]]


class OutputPlanner:
    def __init__(self, request: JobRequest, planner: Planner) -> None:
        self._request = request
        self._planner = planner
        self._writes_folder = request.destination is not None and request.destination.is_folder

    def writing_stages(
        self, outputs: dict[str, Data], run_round: RunRound
    ) -> list[tuple[int, ...]]:
        """Return the stages that write each output."""
        options = {name: _options_of(data, self._request) for name, data in outputs.items()}
        roots = [data._node for data in outputs.values()]
        branches = dict(
            zip(outputs, self._planner.branches(roots, flow_goes_on=False), strict=True)
        )
        if not any(map(self._needs_chunks, options.values())):
            return [self._writing(branches[name], options[name]) for name in outputs]
        stages = {name: self._chunking(branches[name], options[name]) for name in outputs}
        self._planner.chunked = sum(stages.values(), ())
        if self._request.purpose == "run":  # a dry run shows both rounds as one
            # Other jobs do not wait for this import.
            from cartwheel.engine.planning.output_columns import with_found_columns

            found = [list(map(pickle.loads, own)) for own in run_round(self._planner.chunked)]
            options = with_found_columns(options, stages, found)
        return [self._writing_chunks(stages[name], options[name]) for name in outputs]

    def _needs_chunks(self, options: WriterOptions) -> bool:
        format = output_format(options.format)
        if not (format.parts_join or self._writes_folder):
            return True
        if options.declared is None:
            return format.schema is not None
        return format.schema == "types" and options.declared.is_open

    def _chunking(self, branches: list[Branch], writing: WriterOptions) -> tuple[int, ...]:
        """Plan the stages that store an output's rows, for the next round to write."""
        # Chunks do not hold the names that the job gave, so a resume may change those.
        identity = digest_of(repr(replace(writing, columns=())), bool(writing.columns))
        bound = (branch.bound_to("columns", identity) for branch in branches)
        return tuple(self._planner.close(branch, "chunks", writing=writing) for branch in bound)

    def _writing_chunks(self, parents: tuple[int, ...], writing: WriterOptions) -> tuple[int, ...]:
        if self._writes_folder or output_format(writing.format).parts_join:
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
    return WriterOptions(request.format, request.compression, names, declared=declared)
