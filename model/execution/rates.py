"""Spaces a step's calls over all of a job's tasks, which ask one keeper for their turns."""

import time

from cartwheel.model.limits import LIMITS
from cartwheel.model.wire import message


@message
class TurnsWanted:
    step: str
    rate: float
    calls: int


@message
class TurnsGiven:
    """The first call may begin after `wait_s`, and each of the others a `gap_between` later."""

    wait_s: float


def gap_between(rate: float) -> float:
    """Leave room for calls that are late, so that no second has more than `rate` of them."""
    return (1 + LIMITS.late_call_s) / rate


class RateKeeper:
    def __init__(self) -> None:
        self._next_turn: dict[tuple[str, float], float] = {}

    def give(self, wanted: TurnsWanted) -> TurnsGiven:
        now = time.monotonic()
        limit = wanted.step, wanted.rate
        first = max(self._next_turn.get(limit, now), now)
        self._next_turn[limit] = first + wanted.calls * gap_between(wanted.rate)
        return TurnsGiven(first - now)
