"""Time for timeouts. It leaves out what a process slept through, as when its machine did."""

import time
from collections.abc import Iterator

from cartwheel.model.limits import LIMITS


class AwakeClock:
    """Read it about `every_s`. A gap far longer counts only as far as the process was busy."""

    def __init__(self, every_s: float) -> None:
        self._longest_gap_s = 2 * every_s
        self._read_at, self._cpu_s = time.monotonic(), time.process_time()
        self._seconds = 0.0

    def now(self) -> float:
        """The seconds since it was made."""
        read_at, cpu_s = time.monotonic(), time.process_time()
        self._seconds += min(read_at - self._read_at, self._longest_gap_s + cpu_s - self._cpu_s)
        self._read_at, self._cpu_s = read_at, cpu_s
        return self._seconds


def short_waits(total_s: float, each_s: float = LIMITS.progress_s) -> Iterator[float]:
    """How long to wait next, until this process has been awake for `total_s`."""
    clock = AwakeClock(each_s)
    while (left_s := total_s - clock.now()) > 0:
        yield min(left_s, each_s)
