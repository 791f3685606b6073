"""Watches an attempt from outside its process, which may be too stuck to say so."""

import asyncio
import itertools
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from cartwheel.model.clock import AwakeClock
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.limits import LIMITS, MiB

# Looking for a process's children means looking at every process.
_LOOKS_PER_SEARCH = 5


def default_task_memory() -> int:
    return int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * LIMITS.task_memory_share)


def out_of_memory_kills() -> int:
    """How many processes Linux has killed for want of memory, a container's quota included."""
    with suppress(OSError), open("/proc/vmstat") as counts:
        return sum(int(line.split()[1]) for line in counts if line.startswith("oom_kill "))
    return 0


class Watchdog:
    """`verdict` says why it killed the process."""

    def __init__(
        self,
        process: int,
        timeout_s: float | None,
        memory_limit: int,
        stuck_s: float,
        kill: Callable[[], None],
    ) -> None:
        self._process, self._timeout_s, self._memory_limit = process, timeout_s, memory_limit
        self._stuck_s = stuck_s
        self._kill = kill
        self._latest = TaskProgress(0)
        self._clock = AwakeClock(LIMITS.progress_s)
        self._advanced_at: float | None = None
        self.verdict: str | None = None

    def judge(self, progress: TaskProgress) -> TaskProgress:
        if progress.steps != self._latest.steps:
            self._latest, self._advanced_at = progress, self._clock.now()
        return self._latest

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While the task waits for its worker."""
        self._advanced_at = None
        yield
        self._advanced_at = self._clock.now()

    @asynccontextmanager
    async def watching(
        self, tell: Callable[[TaskProgress], Awaitable[None]]
    ) -> AsyncIterator[None]:
        self._advanced_at = self._clock.now()
        watch = asyncio.create_task(self._watch(tell))
        try:
            yield
        finally:
            watch.cancel()

    async def _watch(self, tell: Callable[[TaskProgress], Awaitable[None]]) -> None:
        for look in itertools.count(1):
            await asyncio.sleep(LIMITS.progress_s)
            stalled_s = self._stalled_s()
            if self._is_too_large(with_children=look % _LOOKS_PER_SEARCH == 0):
                self.verdict = (
                    f"used more than {self._memory_limit // MiB:,} MiB of memory, "
                    "the limit that its worker's --task-memory sets"
                )
            elif self._timeout_s and stalled_s >= self._timeout_s + LIMITS.progress_s:
                self.verdict = f"made no progress for {self._timeout_s:g} s, its --task-timeout"
            elif stalled_s >= self._stuck_s and not self._latest.is_stuck:
                self._latest = replace(self._latest, is_stuck=True)
                await tell(self._latest)
            if self.verdict:
                break
        with suppress(ProcessLookupError):
            os.kill(self._process, signal.SIGUSR1)  # on which it prints its stack
        try:
            await asyncio.sleep(LIMITS.progress_s)
        finally:
            self._kill()

    def _stalled_s(self) -> float:
        now = self._clock.now()
        return 0 if self._advanced_at is None else now - self._advanced_at

    def _is_too_large(self, with_children: bool) -> bool:
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(self._process)
            family = [process, *(process.children(recursive=True) if with_children else ())]
            sizes = (member.memory_info() for member in family)
            if sum(size.rss - getattr(size, "shared", 0) for size in sizes) > self._memory_limit:
                # A fork shares its parent's pages. Counting them once is slow, so it comes second.
                exact = (member.memory_full_info() for member in family)
                return sum(getattr(size, "pss", size.rss) for size in exact) > self._memory_limit
        return False
