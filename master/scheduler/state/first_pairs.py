"""Decides which tasks a `collect` with a limit runs, and which of them count."""

import itertools
from collections import abc
from collections.abc import Callable, Iterator
from typing import NamedTuple

from cartwheel.master.scheduler.state.collection import Collection
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.model.execution.results import TaskOutput, TaskResult
from cartwheel.model.limits import LIMITS

# How many tasks may run ahead of the head, for each slot but its own
_AHEAD_PER_SLOT = 4


class Held(NamedTuple):
    """How an attempt ended that was allowed `quota` pairs. If it failed, it has no output."""

    quota: int
    output: TaskOutput | None


class FirstPairs(Collection):
    """A `collect` that ends at its limit.

    Its tasks win strictly in order, so only those up to the last pair ever have an output, and
    nothing that a later one counts, rejects or raises reaches the job. Tasks may run ahead of the
    `head`, which is the next to win. How they end is held, and is not journalled.
    """

    def __init__(self, targets: list[StageState], limit: int, slots: Callable[[], int]) -> None:
        super().__init__(targets)
        self.needed = limit
        self._slots = slots
        self._size = 0
        # The head's place among the targets, and among its stage's tasks
        self._stage = self._task = 0
        self._held: dict[Task, Held] = {}
        self._wanted_end = 0
        # A head that runs again, and is expected to end the collect or the job
        self._likely_last: Task | None = None
        # A cache of the window: its tasks, the most that it may have, and any that ends the search
        self._quotas: dict[StageState, dict[Task, int]] | None = None
        self._most = 0
        self._horizon: Task | None = None
        self._advance()

    @property
    def is_complete(self) -> bool:
        return self.needed <= 0 or self._stage == len(self._targets)

    @property
    def is_too_large(self) -> bool:
        return super().is_too_large and self.needed > 0

    @property
    def may_want_more(self) -> bool:
        return not self.is_complete and self._wanted_end < len(self._targets)

    @property
    def head(self) -> Task | None:
        return None if self.is_complete else next(self._undecided(self._stage + 1), None)

    def undecided(self) -> Iterator[Task]:
        """Yield the head, and all the tasks after it."""
        return self._undecided(len(self._targets))

    def add(self, task: Task) -> None:
        self._held.pop(task, None)
        self._advance()

    def note_new_tasks(self) -> None:
        self._quotas = None

    def idle_tasks(self, stage: StageState) -> abc.Collection[Task]:
        if not stage.spec.may_end_early:
            return super().idle_tasks(stage)
        quotas = self._window().get(stage, ())
        return [task for task in quotas if task.phase is Phase.IDLE and task not in self._held]

    def quota(self, task: Task) -> int | None:
        if not task.stage.spec.may_end_early:
            return None
        return self._window().get(task.stage, {}).get(task, self.needed)

    def is_speculative(self, task: Task) -> bool:
        return task.stage.spec.may_end_early and task is not self.head

    def is_useless(self, task: Task) -> bool:
        """Whether those before the task are expected to bring enough, or to fail."""
        self._window()
        is_beyond = self._horizon is not None and task.place > self._horizon.place
        return self.is_complete or (is_beyond and task.stage.spec.may_end_early)

    def hold(self, task: Task, held: Held) -> None:
        self._held[task] = held
        self._quotas = None

    def take_winner(self) -> TaskOutput | None:
        """Return the head's held output if it may win. Otherwise the head has to run again."""
        head = self.head
        if head is None or head not in self._held:
            return None
        quota, output = self._held.pop(head)
        self._quotas = None
        if output is not None and _is_exact(output.result, quota, self.needed):
            return output
        self._likely_last = head
        return None

    def _undecided(self, end: int) -> Iterator[Task]:
        for number in range(self._stage, end):
            tasks = self._targets[number].tasks
            first = self._task if number == self._stage else 0
            yield from map(tasks.__getitem__, range(first, len(tasks)))

    def _advance(self) -> None:
        """Move the head past the tasks that have won."""
        self._quotas = None
        while (head := self.head) and head.output and not head.is_stale:
            self.needed -= head.output.result.records_out
            self._size += len(head.output.result.rows)
            self._task += 1
            if self._task == len(head.stage.tasks):
                self._stage, self._task = self._stage + 1, 0
        if self.is_complete:
            self.wanted = []
        elif self._stage >= self._wanted_end:
            # A stage that has parents waits its turn, since all that they do would count.
            later = itertools.islice(self._targets, self._stage, None)
            reading = itertools.takewhile(lambda stage: not stage.parents, later)
            self.wanted = list(reading) or [self._targets[self._stage]]
            self._wanted_end = self._stage + len(self.wanted)

    def _window(self) -> dict[StageState, dict[Task, int]]:
        """Return the tasks that are worth running now, each with its quota."""
        most = 1 + _AHEAD_PER_SLOT * max(self._slots() - 1, 0)
        if self.is_complete or (self._quotas and most == self._most):
            return self._quotas or {}
        self._quotas, self._horizon, self._most = {}, None, most
        needed, size = self.needed, self._size
        for task in itertools.islice(self._undecided(self._wanted_end), most):
            self._quotas.setdefault(task.stage, {})[task] = needed
            if held := self._held.get(task):
                needed -= held.output.result.records_out if held.output else needed
                size += held.output.result.size if held.output else 0
            if needed <= 0 or size > LIMITS.collected_bytes or task is self._likely_last:
                self._horizon = task
                break
        return self._quotas


def _is_exact(result: TaskResult, quota: int, needed: int) -> bool:
    """Whether a task that was allowed `quota` pairs would report the same if allowed `needed`."""
    if quota == needed or result.records_out < min(quota, needed):
        return True
    # To have gone past the last pair is harmless if that has left no trace.
    has_traces = result.counters or result.rejects.records or result.metrics.empty_rows
    return result.records_out >= needed and not has_traces
