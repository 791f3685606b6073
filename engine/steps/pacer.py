"""Holds a task's calls to the turns that it is given under its step's `rate`."""

import threading
import time
from collections.abc import Callable

from cartwheel.model.execution.rates import TurnsGiven, TurnsWanted, gap_between
from cartwheel.model.limits import LIMITS

TakeTurns = Callable[[TurnsWanted], TurnsGiven]


class Pacer:
    """Asks for several turns at once while it uses them all, to save round trips."""

    def __init__(self, step: str, rate: float, take_turns: TakeTurns) -> None:
        self._step = step
        self._rate = rate
        self._take_turns = take_turns
        self._lock = threading.Lock()
        self._next_at = 0.0
        self._left = self._asked = self._used = 0

    def delay_s(self) -> float:
        """Take a turn and return 0, or return how long to wait before trying again."""
        with self._lock:
            gap_s = gap_between(self._rate)
            # A turn that was missed is lost, or calls would bunch up after a pause.
            while self._left and time.monotonic() > self._next_at + LIMITS.late_call_s:
                self._left -= 1
                self._next_at += gap_s
            if not self._left:
                self._ask()
            if (delay_s := self._next_at - time.monotonic()) > 0:
                return delay_s
            self._left -= 1
            self._used += 1
            self._next_at += gap_s
            return 0

    def _ask(self) -> None:
        calls = self._used * 2 if self._used == self._asked else self._used
        self._left = self._asked = max(min(calls, int(self._rate * LIMITS.late_call_s)), 1)
        self._used = 0
        given = self._take_turns(TurnsWanted(self._step, self._rate, self._asked))
        self._next_at = time.monotonic() + given.wait_s
