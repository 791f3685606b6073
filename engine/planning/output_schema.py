"""What the driver does between a flow's end and the round that writes its outputs."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cartwheel.engine.api.flow import Data
from cartwheel.engine.api.user_function import Function
from cartwheel.engine.planning.identity import digest_of
from cartwheel.engine.planning.logical_plan import Node
from cartwheel.engine.task.sinks import Writing
from cartwheel.engine.writers.checking import CellChecker, ShapeChecker
from cartwheel.engine.writers.schema import Shape, ShapeFinder, widen
from cartwheel.model.execution.layout import Spread, joined
from cartwheel.model.job.request import JobRequest

Collect = Callable[[Node, int | None, str], list[tuple[Any, Any]]]

_HAVE_A_SHAPE = ("csv", "parquet")


def ready_to_write(
    outputs: dict[str, Data], request: JobRequest, collect: Collect
) -> list[tuple[Node, Writing]]:
    writings = {
        name: Writing(request.format, request.compression, data._columns)
        for name, data in outputs.items()
    }
    if request.purpose == "run":
        outputs = {name: _checked(data, writings[name], request) for name, data in outputs.items()}
        if request.format in _HAVE_A_SHAPE:
            writings = _with_shapes(outputs, writings, collect)
    return [(outputs[name]._node, writing) for name, writing in writings.items()]


def _checked(data: Data, writing: Writing, request: JobRequest) -> Data:
    """Pairs that are stored or held back before they are written lose their file and line."""
    has_shape = writing.format in _HAVE_A_SHAPE
    is_held_back = request.skip_bad and writing.format != "pairs"
    if not (has_shape or is_held_back) or not _follows_a_read(data._node):
        return data
    data._node.handles.clear()  # the flow has ended, and what is still held would be stored
    data = _mapped(data, CellChecker, format=writing.format, columns=writing.columns)
    return _shaping(data, ShapeChecker, "", writing) if has_shape else data


def _follows_a_read(node: Node) -> bool:
    """Whether any of its pairs come from files through maps alone."""
    seen, pending = {node}, [node]
    while pending:
        if (node := pending.pop()).kind == "read":
            return True
        if node.kind in ("map", "union"):
            pending += set(node.parents) - seen
            seen.update(node.parents)
    return False


def _with_shapes(
    outputs: dict[str, Data], writings: dict[str, Writing], collect: Collect
) -> dict[str, Writing]:
    """Every part must have the same columns, so a round is spent on finding them.

    If an output's tuples differ in length, that round finds its layout, and another the columns.
    """
    finders = [_finding(outputs[name], name, writing) for name, writing in writings.items()]
    everything = finders.pop(0).union(*finders)._node
    finders.clear()  # what is still held would be stored
    found: dict[str, list[Shape | Spread]] = {name: [] for name in writings}
    for name, finding in collect(everything, None, "columns"):
        found[name].append(finding)

    shaped, ragged = {}, {}
    for name, writing in writings.items():
        spread = joined(finding for finding in found[name] if isinstance(finding, Spread))
        if spread.is_shifted and not writing.layout:
            ragged[name] = replace(writing, layout=spread.widest)
            continue
        shape: Shape = {}
        for finding in found[name]:
            if isinstance(finding, dict):
                widen(shape, finding)
        shape = shape or dict.fromkeys(writing.columns or ("key", "value"))
        shaped[name] = replace(writing, shape=shape)
    return writings | shaped | (_with_shapes(outputs, ragged, collect) if ragged else {})


def _finding(data: Data, name: str, writing: Writing) -> Data:
    finder = _shaping(data, ShapeFinder, name, writing)
    finder._node.identity = digest_of(name, writing)
    return finder


def _shaping(data: Data, kind: type[ShapeFinder], name: str, writing: Writing) -> Data:
    options = {"columns": writing.columns, "layout": writing.layout}
    return _mapped(data, kind, output=name, with_kinds=writing.format == "parquet", **options)


def _mapped(data: Data, kind: type, **options: Any) -> Data:
    return data._mapped(functools.partial(Function, kind, options))
