"""The outputs that a job has been deprived of. They count as lost only once it needs them."""

from collections import defaultdict
from collections.abc import Container, Iterable, KeysView

from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.reporting.job_events import LossCause


class MissingOutputs:
    def __init__(self) -> None:
        self._by_stage: dict[StageState, dict[AttemptId, tuple[str, LossCause]]] = {}
        # Whether the next worker to be asked is expected to have them
        self.may_turn_up = False

    def __bool__(self) -> bool:
        return bool(self._by_stage)

    def add(self, task: Task, cause: LossCause) -> None:
        if output := task.output:
            self._by_stage.setdefault(task.stage, {})[output.run.attempt] = output.worker, cause

    def add_recovered(self, stages: Iterable[StageState], kept: Container[int]) -> None:
        """Add all that workers should still have of a job that was read from its journal."""
        self.may_turn_up = True
        stages = list(stages)
        finished = {s for s in stages if s.tasks and len(s.outputs()) == len(s.tasks)}
        for stage in stages:
            if stage.number in kept or not finished.issuperset(stage.children):
                for task in stage.in_phase[Phase.IDLE].values():
                    if not task.is_stale:
                        self.add(task, "missing")

    def remove(self, stage: StageState, attempt: AttemptId) -> None:
        attempts = self._by_stage.get(stage, {})
        if attempts.pop(attempt, None) and not attempts:
            self.forget(stage)

    def forget(self, stage: StageState) -> None:
        self._by_stage.pop(stage, None)

    def take(self, wanted: KeysView[StageState]) -> dict[tuple[str, LossCause], list[AttemptId]]:
        """Return those of the wanted stages, each only once, by worker and cause."""
        taken = defaultdict(list)
        for stage in sorted(self._by_stage.keys() & wanted, key=lambda stage: stage.number):
            for attempt, loss in self._by_stage.pop(stage).items():
                taken[loss].append(attempt)
        return taken
