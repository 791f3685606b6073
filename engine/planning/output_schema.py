"""What the driver does between a flow's end and the round that writes its outputs.

It adds the maps that check each pair, and spends a round on the columns if the format needs them.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cartwheel.engine.api.flow import Data
from cartwheel.engine.api.logical_plan import PlanNode
from cartwheel.engine.api.user_function import UserFunction
from cartwheel.engine.serialization.identity import digest_of
from cartwheel.engine.writers.base import WriterOptions
from cartwheel.engine.writers.checking import CellChecker, SchemaChecker
from cartwheel.engine.writers.schema import Schema, SchemaFinder, widen
from cartwheel.model.execution.layout import Spread, joined
from cartwheel.model.job.formats import PAIRS, output_format
from cartwheel.model.job.request import JobRequest

Collect = Callable[[PlanNode, int | None, str], list[tuple[Any, Any]]]


def ready_to_write(
    outputs: dict[str, Data], request: JobRequest, collect: Collect
) -> list[tuple[PlanNode, WriterOptions]]:
    """Return the node that each output is written from, and how it is written."""
    options = {
        name: WriterOptions(request.format, request.compression, data._columns)
        for name, data in outputs.items()
    }
    if request.purpose == "run":
        outputs = {name: _checked(data, options[name], request) for name, data in outputs.items()}
        if output_format(request.format).schema:
            options = _with_schemas(outputs, options, collect)
    return [(outputs[name]._node, options[name]) for name in outputs]


def _checked(data: Data, options: WriterOptions, request: JobRequest) -> Data:
    """Check pairs early if they are stored or held back, since that loses their file and line."""
    format = output_format(options.format)
    is_held_back = request.options.skip_bad and format is not PAIRS
    if not (format.schema or is_held_back) or not _follows_a_read(data._node):
        return data
    data._node.handles.clear()  # the flow has ended, and what is still held would be stored
    data = _mapped(data, CellChecker, format=format.name, columns=options.columns)
    return _mapped_by_finder(data, SchemaChecker, "", options) if format.schema else data


def _follows_a_read(node: PlanNode) -> bool:
    """Whether any of its pairs come from files through maps alone."""
    seen = {node}
    pending = [node]
    while pending:
        node = pending.pop()
        if node.kind == "read":
            return True
        if node.kind in ("map", "union"):
            pending += set(node.parents) - seen
            seen.update(node.parents)
    return False


def _with_schemas(
    outputs: dict[str, Data], options: dict[str, WriterOptions], collect: Collect
) -> dict[str, WriterOptions]:
    """Spend a round on finding each output's columns, since all its parts must have the same.

    If an output's tuples differ in length, that round finds its layout, and another the columns.
    """
    finders = [_finder(outputs[name], name, options[name]) for name in options]
    everything = finders.pop(0).union(*finders)._node
    finders.clear()  # what is still held would be stored
    found: dict[str, list[Schema | Spread]] = {name: [] for name in options}
    for name, finding in collect(everything, None, "columns"):
        found[name].append(finding)

    done: dict[str, WriterOptions] = {}
    ragged: dict[str, WriterOptions] = {}
    for name, own in options.items():
        spread = joined(finding for finding in found[name] if isinstance(finding, Spread))
        if spread.is_shifted and not own.layout:
            ragged[name] = replace(own, layout=spread.widest)
            continue
        schema: Schema = {}
        for finding in found[name]:
            if isinstance(finding, dict):
                widen(schema, finding)
        done[name] = replace(own, schema=schema or dict.fromkeys(own.columns or ("key", "value")))
    if ragged:
        done |= _with_schemas(outputs, ragged, collect)
    return done


def _finder(data: Data, name: str, options: WriterOptions) -> Data:
    finder = _mapped_by_finder(data, SchemaFinder, name, options)
    finder._node.identity = digest_of(name, options)
    return finder


def _mapped_by_finder(
    data: Data, finder: type[SchemaFinder], name: str, options: WriterOptions
) -> Data:
    with_kinds = output_format(options.format).schema == "types"
    columns, layout = options.columns, options.layout
    return _mapped(data, finder, output=name, with_kinds=with_kinds, columns=columns, layout=layout)


def _mapped(data: Data, map_class: type, **arguments: Any) -> Data:
    return data._mapped(functools.partial(UserFunction, map_class, arguments))
