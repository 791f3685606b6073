"""Plans the stages that write a flow's outputs.

Most outputs are written in one round. If their columns must be found first, or one task must write
the file, one round stores the rows in chunks, and the next one writes those.
"""

import pickle
from collections.abc import Callable, Sequence

from cartwheel.engine.api.flow import Data
from cartwheel.engine.planning.stage_planner import Planner
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.model.job.formats import output_format
from cartwheel.model.job.request import JobRequest

# Runs a round that ends in these stages. Returns, for each stage of the job, what its tasks found.
RunRound = Callable[[tuple[int, ...]], Sequence[Sequence[bytes]]]


def writing_stages(
    outputs: dict[str, Data], request: JobRequest, planner: Planner, run_round: RunRound
) -> list[tuple[int, ...]]:
    """Return the stages that write each output."""
    options = {name: _options_of(data, request) for name, data in outputs.items()}
    nodes = [(outputs[name]._node, options[name]) for name in outputs]
    if not any(_needs_chunks(own, request) for own in options.values()):
        return planner.writing(nodes)
    stages = dict(zip(outputs, planner.chunking(nodes), strict=True))
    if request.purpose == "run":  # a dry run shows both rounds as one
        # Other jobs do not wait for this import.
        from cartwheel.engine.planning.output_columns import with_found_columns

        found = [list(map(pickle.loads, own)) for own in run_round(sum(stages.values(), ()))]
        options = with_found_columns(options, stages, found)
    return [planner.writing_chunks(stages[name], options[name]) for name in outputs]


def _options_of(data: Data, request: JobRequest) -> WriterOptions:
    names, declared = data._columns
    return WriterOptions(request.format, request.compression, names, declared=declared)


def _needs_chunks(options: WriterOptions, request: JobRequest) -> bool:
    format = output_format(options.format)
    if not (format.parts_join or (request.destination and request.destination.is_folder)):
        return True
    if options.declared is None:
        return format.schema is not None
    return format.schema == "types" and options.declared.is_open
