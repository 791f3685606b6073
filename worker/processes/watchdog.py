"""Watches an attempt from outside its process, which may be too stuck to report anything."""

import asyncio
import itertools
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from cartwheel.model.clock import AwakeClock
from cartwheel.model.execution.task_protocol import ProcessSettings
from cartwheel.model.limits import LIMITS, MiB
from cartwheel.worker.processes.children import Child

# Finding a process's children means looking at every process, so it is not done at every check.
_CHECKS_PER_SEARCH = 5


def out_of_memory_kills() -> int:
    """Count the processes that Linux has killed for want of memory, or over a container's quota."""
    with suppress(OSError, ValueError), open("/proc/vmstat", "rb", buffering=0) as counts:
        return int(counts.read().partition(b"\noom_kill ")[2].partition(b"\n")[0])
    return 0


@dataclass
class Watchdog:
    """Kills an attempt that is over its memory or its timeout."""

    _child: Child
    _settings: ProcessSettings
    _timeout_s: float | None
    _kill: Callable[[], None]
    _clock: AwakeClock = field(default_factory=lambda: AwakeClock(LIMITS.progress_s))
    _steps = 0
    _advanced_at: float | None = None
    kill_reason: str | None = None

    def note(self, steps: int) -> None:
        if steps != self._steps:
            self._steps = steps
            self._advanced_at = self._clock.now()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the time in which the task waits for its host."""
        self._advanced_at = None
        yield
        self._advanced_at = self._clock.now()

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._advanced_at = self._clock.now()
        watch = asyncio.create_task(self._watch())
        try:
            yield
        finally:
            watch.cancel()

    async def _watch(self) -> None:
        memory, pid = self._settings.memory_bytes, self._child.pid
        assert pid is not None
        for check in itertools.count(1):
            await asyncio.sleep(LIMITS.progress_s)
            now = self._clock.now()
            stalled_s = 0 if self._advanced_at is None else now - self._advanced_at
            if memory and _uses_more_than(pid, memory, check % _CHECKS_PER_SEARCH == 0):
                self.kill_reason = (
                    f"used more than {memory // MiB:,} MiB of memory, "
                    "the limit that its worker's --task-memory sets"
                )
                break
            if self._timeout_s and stalled_s >= self._timeout_s + LIMITS.progress_s:
                self.kill_reason = f"made no progress for {self._timeout_s:g} s, its --task-timeout"
                break
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGUSR1)  # on which it prints its stack
        try:
            await asyncio.sleep(LIMITS.progress_s)
        finally:
            self._kill()


def _uses_more_than(pid: int, limit: int, with_children: bool) -> bool:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        family = [process, *(process.children(recursive=True) if with_children else ())]
        sizes = (member.memory_info() for member in family)
        if sum(size.rss - getattr(size, "shared", 0) for size in sizes) > limit:
            if sys.platform != "linux":  # On macOS, only root may ask for more than that.
                return True
            # A fork shares its parent's pages. Counting them once is slow, so it comes second.
            exact = (member.memory_full_info() for member in family)
            return sum(size.pss for size in exact) > limit
    return False
