"""The workers: their free slots, and which of them may be given work."""

from collections import OrderedDict
from dataclasses import dataclass

from cartwheel.model.execution.membership import WorkerHealth, WorkerInfo
from cartwheel.model.limits import Policy


@dataclass
class Worker:
    name: str
    address: str
    info: WorkerInfo
    free_slots: int
    # Attempts that have left their slots, and only wait for their parts to be staged
    staging: int = 0
    # Failures that were its own fault, since it last succeeded
    strikes: int = 0
    rests: int = 0
    rests_until: float | None = None
    is_draining: bool = False

    @property
    def health(self) -> WorkerHealth:
        if self.is_draining:
            return "draining"
        return "healthy" if self.rests_until is None else "resting"


class Fleet:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.workers: dict[str, Worker] = {}
        # Those that are resting or draining
        self.off_duty: set[str] = set()
        # Those on duty that have a free slot, in the order of whose turn it is
        self.free: OrderedDict[str, None] = OrderedDict()

    def join(self, name: str, address: str, info: WorkerInfo) -> Worker:
        self.workers[name] = worker = Worker(name, address, info, info.slots)
        self._sort(worker)
        return worker

    def leave(self, name: str) -> None:
        del self.workers[name]
        self.off_duty.discard(name)
        self.free.pop(name, None)

    def take_slot(self, worker: Worker) -> None:
        worker.free_slots -= 1
        del self.free[worker.name]
        self._sort(worker)

    def free_slot(self, name: str) -> None:
        if worker := self.workers.get(name):
            worker.free_slots += 1
            self._sort(worker)

    def step_aside(self, name: str) -> bool:
        """Frees the slot of an attempt that is staging, unless parts are piling up there."""
        if (worker := self.workers[name]).staging == worker.info.slots:
            return False
        worker.staging += 1
        self.free_slot(name)
        return True

    def end_staging(self, name: str) -> None:
        if worker := self.workers.get(name):
            worker.staging -= 1

    def drain(self, name: str) -> None:
        self.workers[name].is_draining = True
        self._sort(self.workers[name])

    def blame(self, name: str, now: float) -> None:
        """Each rest is twice as long as the last."""
        if (worker := self.workers.get(name)) is None or worker.rests_until is not None:
            return
        worker.strikes += 1
        if worker.strikes >= self._policy.failures_per_worker:
            length = min(
                self._policy.first_backoff_s * 2**worker.rests, self._policy.longest_backoff_s
            )
            worker.rests, worker.rests_until = min(worker.rests + 1, 20), now + length
            self._sort(worker)

    def credit(self, worker: Worker) -> None:
        worker.strikes = worker.rests = 0

    def wake(self, now: float, needed: set[str]) -> None:
        for worker in [self.workers[name] for name in sorted(self.off_duty)]:
            if worker.rests_until is not None and (
                now >= worker.rests_until or worker.name in needed
            ):
                worker.rests_until = None
                self._sort(worker)

    def _sort(self, worker: Worker) -> None:
        if worker.is_draining or worker.rests_until is not None:
            self.off_duty.add(worker.name)
        else:
            self.off_duty.discard(worker.name)
        if worker.free_slots and worker.name not in self.off_duty:
            self.free[worker.name] = None
        else:
            self.free.pop(worker.name, None)
