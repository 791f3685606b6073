"""Tells the workers that were lost from those that left, or that only gave up on this master."""

import time

from cartwheel.common.discovery.interface import Member
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.job_events import Departure, MasterFroze
from cartwheel.model.reporting.queries import LostWorker


class Departures:
    def __init__(self) -> None:
        self._awake_at = time.time()
        self._thawed_at = 0.0
        # By address and name, the latest last. One that was cut off has a while to come back.
        self._lost: dict[tuple[str, str], LostWorker] = {}

    def check_for_freeze(self) -> MasterFroze | None:
        """Return the time since the last call, if this process was suspended. Call it each tick."""
        before, self._awake_at = self._awake_at, time.time()
        if self._awake_at - before < LIMITS.frozen_s:
            return None
        self._thawed_at = self._awake_at
        return MasterFroze(before, self._awake_at)

    def note_arrival(self, member: Member) -> None:
        self._lost.pop((member.address, member.name), None)

    def note_departure(self, member: Member, *, is_expected: bool) -> Departure:
        now = time.time()
        if is_expected:
            return "left"
        # The news may come before the first tick after a freeze.
        is_thawing = now - self._awake_at >= LIMITS.frozen_s
        is_cut_off = is_thawing or now - self._thawed_at < 2 * LIMITS.heartbeat_s
        at = now + LIMITS.connect_s if is_cut_off else now
        self._lost[member.address, member.name] = LostWorker(member.name, member.address, at)
        if len(self._lost) > LIMITS.lost_workers_kept:
            del self._lost[next(iter(self._lost))]
        return "cut off" if is_cut_off else "lost"

    def is_missed(self, member: Member) -> bool:
        return (member.address, member.name) in self._lost

    def lost(self) -> tuple[LostWorker, ...]:
        """Return the workers that were lost lately and have not come back, the latest first."""
        now = time.time()
        latest_first = reversed(self._lost.values())
        return tuple(one for one in latest_first if 0 <= now - one.at < LIMITS.lost_worker_kept_s)
