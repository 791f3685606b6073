"""What the master holds for the driver when a round ends.

For a `collect` with a limit, each task brings up to the limit, and they end in any order. Once the
earlier ones that have ended hold enough, a later one's rows can never be needed.
"""

from bisect import insort
from collections.abc import Iterable
from dataclasses import replace

from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.results import TaskOutput, TaskResult
from cartwheel.model.execution.tasks import CollectResult


class Collection:
    def __init__(self, limit: int | None, most_bytes: int, tasks: Iterable[Task]) -> None:
        self._limit = limit
        self._most_bytes = most_bytes
        # The tasks whose rows are held, in order
        self._held: list[Task] = []
        self._pairs = self.size = 0
        for task in tasks:
            self.add(task)

    def add(self, task: Task) -> None:
        if task.output is None or task.is_stale or not task.output.result.rows:
            return
        insort(self._held, task, key=lambda held: held.place)
        self._count(task.output, 1)
        while self._limit is not None and self._held:
            last = self._held[-1]
            if last.output is None:
                return
            other_pairs = self._pairs - last.output.result.records_out
            other_bytes = self.size - len(last.output.result.rows)
            if other_pairs < self._limit and other_bytes <= self._most_bytes:
                return
            self._held.pop()
            self._count(last.output, -1)
            last.output = without_rows(last.output)

    def may_need(self, task: Task) -> bool:
        if self._limit is None or self._pairs < self._limit or not self._held:
            return True
        return task.place < self._held[-1].place

    def _count(self, output: TaskOutput, sign: int) -> None:
        self._pairs += sign * output.result.records_out
        self.size += sign * len(output.result.rows)


def without_rows(output: TaskOutput) -> TaskOutput:
    return replace(output, result=replace(output.result, rows=b""))


def collected(targets: Iterable[StageState], limit: int | None) -> list[tuple[Task, TaskResult]]:
    """Return the tasks whose rows a `collect` needs."""
    needed = []
    pairs = 0
    for stage in (stage for stage in targets if stage.spec.output_kind == "rows"):
        for task in stage.tasks:
            if task.output is not None and (limit is None or pairs < limit):
                needed.append((task, task.output.result))
                pairs += task.output.result.records_out
    return needed


def round_result(
    stages: list[StageState], targets: list[StageState], limit: int | None
) -> CollectResult:
    if any(stage.spec.output_kind == "chunks" for stage in targets):
        return tuple(stage.findings() for stage in stages)
    return tuple(result.rows for _, result in collected(targets, limit))
