"""Which tasks a round needs, and what the master holds for the driver when it ends."""

from collections import abc
from dataclasses import replace

from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.model.execution.results import TaskOutput
from cartwheel.model.execution.tasks import CollectResult
from cartwheel.model.limits import LIMITS


class Collection:
    """A round that needs every task of its target stages."""

    def __init__(self, targets: list[StageState], limit: int | None = None) -> None:
        self._targets = targets
        self._limit = limit
        # The targets that are to be worked on now
        self.wanted = targets
        self._size = sum(len(out.result.rows) for stage in targets for out in stage.outputs())

    @property
    def is_too_large(self) -> bool:
        return self._size > LIMITS.collected_bytes

    @property
    def may_want_more(self) -> bool:
        """Whether a target that is not wanted now may be wanted later."""
        return False

    def add(self, task: Task) -> None:
        """Take in that the task has a new output."""
        self._size += len(task.output.result.rows) if task.output else 0

    def note_new_tasks(self) -> None:
        """Take in that a stage has been divided into its tasks."""

    def idle_tasks(self, stage: StageState) -> abc.Collection[Task]:
        """Return the stage's tasks that may start, in the order in which they should."""
        return stage.in_phase[Phase.IDLE].values()

    def quota(self, task: Task) -> int | None:
        """Return the most pairs that can be needed of the task."""
        return self._limit if task.stage.spec.output_kind == "rows" else None

    def is_speculative(self, task: Task) -> bool:
        """Whether the task may turn out not to be needed."""
        return False

    def result(self, stages: list[StageState]) -> CollectResult:
        if any(stage.spec.output_kind == "chunks" for stage in self._targets):
            return tuple(stage.findings() for stage in stages)
        return tuple(out.result.rows for stage in self._targets for out in stage.outputs())


def without_rows(output: TaskOutput) -> TaskOutput:
    return replace(output, result=replace(output.result, rows=b""))
