"""Follows a master's backlog, and decides how many workers to ask a shared cluster for."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.discovery.interface import Member
from cartwheel.common.net.tls import ClusterKey
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.queries import ClusterStatus

# At least this many workers beyond the cluster's size may be asked for, so that it sees demand.
_LEAST_OVERSHOOT = 4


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


class Change(NamedTuple):
    to_add: int
    # How many requests to cancel, of those that have no worker yet
    to_withdraw: int
    # The addresses of idle workers
    to_release: list[str]


class Scaler:
    def __init__(self) -> None:
        self._needed_at: dict[str, float] = {}

    def change(
        self, status: ClusterStatus, asked: int, up: int, is_in_use: bool, cpus: int, now: float
    ) -> Change:
        """Decide what to change, now that `up` of the workers that were `asked` for are running.

        A cluster that `is_in_use` keeps one worker, even with no backlog.
        """
        ceiling = min(max(cpus, up) + max(up, _LEAST_OVERSHOOT), LIMITS.ray_workers)
        wanted = max(min(status.backlog, ceiling), is_in_use)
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
