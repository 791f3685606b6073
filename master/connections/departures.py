"""Tells the workers that were lost from those that left, or that only gave up on this master."""

import time

from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.job_events import Departure, MasterFroze
from cartwheel.model.reporting.queries import LostWorker


class Departures:
    def __init__(self) -> None:
        self._awake_at = time.time()
        self._thawed_at = 0.0
        # Both by the names of their connections, the latest last
        self._lost: dict[str, LostWorker] = {}
        # Since when each has had the chance to come back after an outage of the master
        self._awaited: dict[str, float] = {}

    def check_for_freeze(self) -> MasterFroze | None:
        """Return the time since the last call, if this process was suspended. Call it each tick."""
        before, self._awake_at = self._awake_at, time.time()
        if self._awake_at - before < LIMITS.frozen_s:
            return None
        self._thawed_at = self._awake_at
        self._awaited = dict.fromkeys(self._awaited, self._thawed_at)
        return MasterFroze(before, self._awake_at)

    def note_arrival(self, worker: str) -> None:
        self._lost.pop(worker, None)
        self._awaited.pop(worker, None)

    def note_departure(self, worker: str, *, is_expected: bool) -> Departure:
        if is_expected:
            return "left"
        now = time.time()
        # The news may come before the first tick after a freeze.
        is_thawing = now - self._awake_at >= LIMITS.frozen_s
        if is_thawing or now - self._thawed_at < 2 * LIMITS.heartbeat_s:
            self.await_return(worker)
            return "cut off"
        self._lose(worker)
        return "lost"

    def await_return(self, worker: str) -> None:
        self._awaited[worker] = time.time()

    def take_overdue(self) -> list[str]:
        """Count the awaited workers that have stayed away as lost, and return them, each once."""
        long_ago = time.time() - LIMITS.connect_s
        overdue = [worker for worker, since in self._awaited.items() if since <= long_ago]
        for worker in overdue:
            del self._awaited[worker]
            self._lose(worker)
        return overdue

    def is_missed(self, worker: str) -> bool:
        return worker in self._lost or worker in self._awaited

    def lost(self) -> tuple[LostWorker, ...]:
        """Return the workers that were lost lately and have not come back, the latest first."""
        now = time.time()
        latest_first = reversed(self._lost.values())
        return tuple(one for one in latest_first if now - one.at < LIMITS.lost_worker_kept_s)

    def _lose(self, worker: str) -> None:
        name, _, address = worker.rpartition("@")
        self._lost[worker] = LostWorker(name, address, time.time())
        if len(self._lost) > LIMITS.lost_workers_kept:
            del self._lost[next(iter(self._lost))]
