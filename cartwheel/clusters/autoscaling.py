"""How many workers to ask Ray for, and which to give back."""

from typing import NamedTuple

from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.queries import ClusterStatus

# Asked for beyond what the cluster has, at the least, so that its autoscaler sees demand
_LEAST_REACH = 4


class Change(NamedTuple):
    to_add: int
    to_withdraw: int
    to_release: list[str]


class Scaler:
    def __init__(self) -> None:
        self._needed_at: dict[str, float] = {}

    def change(
        self, status: ClusterStatus, asked: int, up: int, is_in_use: bool, cpus: int, now: float
    ) -> Change:
        """`asked` counts the workers that are `up` too. A client that `is_in_use` needs one."""
        reach = min(max(cpus, up) + max(up, _LEAST_REACH), LIMITS.ray_workers)
        wanted = max(min(status.backlog, reach), is_in_use)
        self._needed_at = {
            worker.address: now if worker.is_needed else self._needed_at.get(worker.address, now)
            for worker in status.workers
        }
        idle = [
            address for address, at in self._needed_at.items() if now - at >= LIMITS.idle_worker_s
        ]
        return Change(
            to_add=max(wanted - asked, 0),
            to_withdraw=min(max(asked - wanted, 0), asked - up),
            to_release=idle[: max(up - wanted, 0)],
        )
