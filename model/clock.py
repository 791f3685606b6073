"""A clock for timeouts. It leaves out time in which the process was suspended."""

import time
from collections.abc import Iterator

from cartwheel.model.limits import LIMITS


class AwakeClock:
    """Counts the time that this process has been awake.

    Read it about every `every_s`. A far longer gap counts only for the CPU time used in it.
    """

    def __init__(self, every_s: float) -> None:
        self._longest_gap_s = 2 * every_s
        self._read_at = time.monotonic()
        self._cpu_s = time.process_time()
        self._seconds = 0.0

    def now(self) -> float:
        """Return the seconds since the clock was made."""
        read_at = time.monotonic()
        cpu_s = time.process_time()
        self._seconds += min(read_at - self._read_at, self._longest_gap_s + cpu_s - self._cpu_s)
        self._read_at = read_at
        self._cpu_s = cpu_s
        return self._seconds


def short_waits(total_s: float, each_s: float = LIMITS.progress_s) -> Iterator[float]:
    """Yield short waits until this process has been awake for `total_s`."""
    clock = AwakeClock(each_s)
    while (left_s := total_s - clock.now()) > 0:
        yield min(left_s, each_s)
