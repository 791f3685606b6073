"""What the driver does between a flow's end and the round that writes its outputs."""

import functools
from collections.abc import Callable
from typing import Any

from cartwheel.engine.flow import Data
from cartwheel.engine.functions import Function
from cartwheel.engine.graph import Node
from cartwheel.engine.outputs import Writing
from cartwheel.engine.writers.columns import Shape, ShapeFinder, widen
from cartwheel.model.request import JobRequest

Collect = Callable[[Node, int | None, str], list[tuple[Any, Any]]]


def ready_to_write(
    outputs: dict[str, Data], request: JobRequest, collect: Collect
) -> list[tuple[Node, Writing]]:
    """Every part must have the same columns, so a round is spent on finding them."""
    shapes: dict[str, Shape] = {name: {} for name in outputs}
    if request.format in ("csv", "parquet") and request.purpose == "run":
        finders = []
        for name, data in outputs.items():
            options = {
                "output": name,
                "columns": data._columns,
                "with_kinds": request.format == "parquet",
            }
            finders.append(data._mapped(functools.partial(Function, ShapeFinder, options)))
        everything = finders.pop(0).union(*finders)._node
        finders.clear()  # what is still held would be stored
        for name, shape in collect(everything, None, "columns"):
            widen(shapes[name], shape)
    writings = []
    for name, data in outputs.items():
        shape = shapes[name] or dict.fromkeys(data._columns or ("key", "value"))
        writing = Writing(request.format, request.compression, data._columns, shape)
        writings.append((data._node, writing))
    return writings
