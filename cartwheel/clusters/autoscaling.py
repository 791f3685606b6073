"""Follows a master's backlog, and decides which workers to ask a shared cluster for."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.discovery.interface import Member
from cartwheel.common.net.tls import ClusterKey
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.resources import ONE_SLOT, Capacity, thousandths_of_each
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.queries import ClusterStatus, WorkerStatus

# At least this many workers beyond the cluster's size may be asked for, so that it sees demand.
_LEAST_OVERSHOOT = 4
# A request that has waited this long may be waiting for what our other workers hold.
_CROWDED_OUT_S = 2


@dataclass
class MasterWatcher:
    """Asks a master, and then each of its successors, for the cluster's status.

    If no master has ever answered, though one has been up for `patience_s`, it raises
    InvalidRequest with the text `unreachable`, in which `{address}` stands for that master's.
    """

    key: ClusterKey
    policy: Policy
    patience_s: float
    unreachable: str
    _master: Member | None = None
    _client: MasterClient | None = None
    _has_answered: bool = False
    _up_since: float = 0

    def status_of(self, master: Member) -> ClusterStatus | None:
        """Return None if the master does not answer."""
        if self._client is None or master != self._master:
            self.close()
            self._master = master
            self._client = MasterClient(master.address, self.key, self.policy)
            self._up_since = time.monotonic()
        try:
            status = self._client.status()
        except InvalidRequest:
            if self._has_answered or time.monotonic() - self._up_since < self.patience_s:
                return None
            raise InvalidRequest(self.unreachable.format(address=master.address)) from None
        self._has_answered = True
        return status

    def close(self) -> None:
        if self._client is not None:
            self._client.close()


@dataclass(eq=False)
class WorkerRequest:
    """A worker that has been asked for. Its cluster notes when it is granted, and when it is up."""

    shape: Capacity
    # When it was asked for or, once it is up, when it was last of use
    since: float
    is_granted: bool = False
    address: str | None = None
    is_retired: bool = False


R = TypeVar("R", bound=WorkerRequest)


@dataclass
class Change(Generic[R]):
    to_add: list[Capacity] = field(default_factory=list)
    # Requests that have not been granted
    to_withdraw: list[R] = field(default_factory=list)
    # Workers that are to take no more tasks, and stay only because their runs are needed
    to_retire: list[R] = field(default_factory=list)
    # Retired workers whose last task has ended, so that what they have reserved can go back
    to_unreserve: list[R] = field(default_factory=list)
    # Workers that no job needs
    to_release: list[R] = field(default_factory=list)


def rescale(
    status: ClusterStatus,
    requests: Sequence[R],
    machines: Sequence[Capacity],
    users: int,
    now: float,
) -> Change[R]:
    """Decide what to change, so that each task that could run has a worker of its own shape.

    `machines` are those that the cluster has now. While any of the `users` has yet to submit its
    job, one worker is kept for it.
    """
    backlog: Counter[Capacity] = Counter()
    for each in status.backlog_by_needs:
        backlog[each.needs.shape] += each.tasks
    if users > status.running_jobs + status.queued_jobs:
        backlog |= Counter([ONE_SLOT.shape])
    workers = {worker.address: worker for worker in status.workers}
    up = {each: workers[each.address] for each in requests if each.address in workers}
    change = Change[R]()
    by_shape: defaultdict[Capacity, list[R]] = defaultdict(list)
    for request in requests:
        worker = up.get(request)
        if not request.is_retired:
            by_shape[request.shape].append(request)
            if request.is_granted and (not worker or _is_of_use(request.shape, worker, backlog)):
                request.since = now
        elif worker and worker.health == "retired" and not worker.busy_slots:
            (change.to_unreserve if worker.is_needed else change.to_release).append(request)

    surplus: dict[Capacity, int] = {}
    crowded_out = set()
    for shape in dict.fromkeys([*backlog, *by_shape]):
        asked = by_shape[shape]
        waiting = [request for request in asked if not request.is_granted]
        granted = len(asked) - len(waiting)
        room = sum(_count_fitting(shape, machine) for machine in machines)
        ceiling = min(max(room, granted) + max(granted, _LEAST_OVERSHOOT), LIMITS.ray_workers)
        wanted = min(backlog[shape], ceiling)
        change.to_add += [shape] * (wanted - len(asked))
        change.to_withdraw += waiting[max(wanted - granted, 0) :]
        surplus[shape] = max(granted - wanted, 0)
        if granted < min(wanted, room) and waiting and now - waiting[0].since >= _CROWDED_OUT_S:
            crowded_out.add(shape)

    for shape, count in surplus.items():
        spare = [
            request
            for request in by_shape[shape]
            if request in up and not (backlog[shape] and up[request].busy_slots)
            if crowded_out or now - request.since >= LIMITS.idle_worker_s
        ]
        for request in sorted(spare, key=lambda request: up[request].is_needed)[:count]:
            (change.to_retire if up[request].is_needed else change.to_release).append(request)
    return change


def _is_of_use(shape: Capacity, worker: WorkerStatus, backlog: Counter[Capacity]) -> bool:
    """A one-slot worker is cheap, and will likely read its own runs. Larger ones must be busy."""
    if shape == ONE_SLOT.shape:
        return worker.is_needed
    return bool(backlog[shape] and worker.busy_slots)


def _count_fitting(shape: Capacity, machine: Capacity) -> int:
    counts = [machine.cpus // shape.cpus]
    if shape.memory:
        counts.append(machine.memory // shape.memory)
    if shape.gpus:
        sharing_one = 1000 // thousandths_of_each(shape.gpus)
        counts.append(int(machine.gpus // max(shape.gpus, 1)) * sharing_one)
    return min(counts)
