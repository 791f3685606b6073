"""Tracks which of a job's stages have work that its round still waits for.

Work is pulled backwards from the round's end, so a lost run that nobody will read is not redone.
"""

from collections import Counter, OrderedDict, deque
from collections.abc import Container, Iterable

from cartwheel.master.scheduler.state.stage import Phase, StageState


class Demand:
    """This is found by one walk of the graph, and kept up to date while nothing is lost."""

    def __init__(self, targets: Iterable[StageState]) -> None:
        pending = deque(targets)
        self._targets = set(pending)
        # The stages with work left, and how many of its parents each is waiting for
        self.wanted: dict[StageState, int] = {}
        # The stages that wait for none, later ones first
        self.ready: OrderedDict[StageState, None] = OrderedDict()
        self._readers: Counter[StageState] = Counter()
        while pending:
            stage = pending.popleft()
            if stage.is_complete or stage in self.wanted:
                continue
            self._readers.update(stage.parents)
            self.wanted[stage] = sum(not parent.is_complete for parent in stage.parents)
            if not self.wanted[stage]:
                self.ready[stage] = None
            elif stage.in_phase[Phase.IDLE] or not stage.tasks:
                pending += stage.parents
        self.unpartitioned = [stage for stage in self.ready if not stage.tasks]

    def needs(self, stage: StageState) -> bool:
        return stage in self._targets or stage in self.wanted or self._readers[stage] > 0

    def follow(self, stage: StageState) -> bool:
        """Take in that the stage's tasks have moved. Return False if that needs a new walk."""
        if stage not in self.ready:
            return not self.needs(stage)
        if stage.is_complete:
            del self.wanted[stage], self.ready[stage]
            self._readers.subtract(stage.parents)
            for child in filter(self.wanted.__contains__, reversed(stage.children)):
                self.wanted[child] -= 1
                if not self.wanted[child]:
                    self.ready[child] = None
                    self.ready.move_to_end(child, last=False)
                    if not child.tasks:
                        self.unpartitioned.append(child)
        return True


class DemandCache:
    """Keeps a job's `Demand`, which catches up when it is read, and finds the runs to let go of."""

    def __init__(self) -> None:
        self.stages_with_runs: set[StageState] = set()
        # Each stage adds itself when one of its tasks moves.
        self.moved: dict[StageState, None] = {}
        self._demand: Demand | None = None
        self._maybe_unneeded: set[StageState] = set()

    def forget(self) -> None:
        """Take in that the targets have changed."""
        self._demand = None

    def current(self, targets: Iterable[StageState]) -> Demand:
        for stage in self.moved:
            self._maybe_unneeded.add(stage)
            if self._demand is not None and not self._demand.follow(stage):
                self._demand = None
            elif stage.is_complete:
                self._maybe_unneeded.update(stage.parents)
        self.moved.clear()
        if self._demand is None:
            self._demand = Demand(targets)
            self._maybe_unneeded.update(self.stages_with_runs)
        return self._demand

    def take_unneeded(
        self, targets: Iterable[StageState], kept: Container[int]
    ) -> list[StageState]:
        demand = self.current(targets)
        with_runs = self._maybe_unneeded & self.stages_with_runs
        self._maybe_unneeded.clear()
        spare = (s for s in with_runs if not demand.needs(s) and s.number not in kept)
        return sorted(spare, key=lambda stage: stage.number)
