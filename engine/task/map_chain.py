"""A task's maps, joined end to end in front of its output."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from cartwheel.engine.api.user_function import emit_nothing
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.program import Program
from cartwheel.engine.readers.bad_records import Skipper
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import StageTask


class MapChain:
    """Starts the maps and links them. The task's input goes into `sink`."""

    def __init__(
        self, program: Program, task: StageTask, local: LocalAssignment, end: Sink, stack: ExitStack
    ) -> None:
        self.sink = end
        self._sinks = [end]
        self.skipper: Skipper | None = None
        self._closers: list[tuple[Callable[[], Any], Sink]] = []
        functions = [load() for load in program.maps]
        started = [function.start() for function in functions]
        holders = [at for at, (_, close) in enumerate(started) if close is not emit_nothing]
        skippable = min(holders, default=len(started))

        if program.limit is not None:
            self._prepend(_first(program.limit), emit_nothing)
        for call, close in reversed(started[skippable:]):
            self._prepend(call, close)
        if task.options.skip_bad and isinstance(task.source, Split) and program.pairs is None:
            holder = functions[skippable].target.__name__ if holders else ""
            self.skipper = Skipper(task.options.skip_bad, self.sink, holder, local, stack)
            self.sink = self.skipper.sink
            self._sinks.append(self.sink)
            if not holders and task.output_kind in ("parts", "chunks"):
                from cartwheel.engine.writers.checking import checked_early

                # To be skipped, what cannot be written must fail before it is held.
                self.sink = checked_early(program.writing, self.sink)
        for call, close in reversed(started[:skippable]):
            self._prepend(call, close)

    def tallies(self) -> list[Callable[[], int]]:
        return [functools.partial(getattr, sink, "added") for sink in self._sinks]

    def close(self) -> None:
        try:
            for close, downstream in reversed(self._closers):
                downstream.add_pairs(close())
        except Exception as error:
            if self.skipper is not None:
                self.skipper.explain(error)
            raise

    def _prepend(self, call: Callable[..., Any], close: Callable[[], Any]) -> None:
        self._closers.append((close, self.sink))
        self.sink = Mapper(call, self.sink)
        self._sinks.append(self.sink)


def _first(limit: int) -> Callable[[Any, Any], list[tuple[Any, Any]] | None]:
    places = iter(range(limit))
    return lambda key, value: None if next(places, None) is None else [(key, value)]
