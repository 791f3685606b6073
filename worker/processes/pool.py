"""Starts task processes ahead of need, and keeps each for one job, until that job ends."""

import asyncio
import functools
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cartwheel.model.execution.task_protocol import ProcessSettings
from cartwheel.model.job.resources import Reservation, thousandths_of_each
from cartwheel.model.limits import LIMITS
from cartwheel.worker.environments.venvs import Venv
from cartwheel.worker.processes.fork_servers import ForkServers
from cartwheel.worker.processes.task_process import TaskProcess
from cartwheel.worker.resources import Resources

# Starting processes takes every core, so a job that has just ended gets its report out first.
_RESTOCK_DELAY_S = 0.02


class Owner(NamedTuple):
    """Who may reuse a process. A driver's runs no task, which would see what Flow has changed.

    Libraries choose their GPUs and threads when they are loaded, so a process has one reservation.
    """

    job: str
    is_driver: bool
    reservation: Reservation


class ProcessPool:
    def __init__(
        self, resources: Resources, scratch: Path, settings: ProcessSettings, has_spares: bool
    ) -> None:
        self._has_spares = has_spares
        self._slots = resources.slots
        self._most_idle = 2 * resources.slots + 1
        self._memory = resources.memory
        self._servers = ForkServers()
        self._start = functools.partial(
            TaskProcess, scratch=scratch, settings=settings, start=self._servers.start
        )
        # Oldest first. A process that has run nothing yet has no owner.
        self._idle: dict[TaskProcess, Owner | None] = {}
        # An idle process keeps its model loaded, so it holds its memory and GPUs until it is dead.
        self._holding: dict[TaskProcess, Reservation] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._latest_venv: Venv | None = None
        self._restocking: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def lease(self, owner: Owner, venv: Venv) -> AsyncIterator[TaskProcess]:
        """Lend a process. If the lease ends with an exception, the process is not used again."""
        self._latest_venv = venv
        self._close(process for process in self._idle if not process.is_alive)
        while not (process := self._take(owner, venv)) and self._rivals_of(owner.reservation):
            await self._close_a_rival(owner.reservation)
        if process is None:
            process = self._take(None, venv) or self._start(venv)
            self._holding[process] = owner.reservation
            if owner.is_driver:
                self._start_spares(self._slots)
        try:
            yield process
        except BaseException:
            self._close([process])
            raise
        self._idle[process] = owner
        self._trim()

    def retire(self) -> None:
        """Keep no process for tasks from now on, since one may hold a GPU."""
        self._has_spares = False
        self._most_idle = 0
        self._trim()

    def dismiss(self, owner: Owner) -> None:
        self._close(process for process, held in self._idle.items() if held == owner)

    async def end_job(self, job: str) -> None:
        self._close(process for process, owner in self._idle.items() if owner and owner.job == job)
        await self._closed()
        # The next job is most likely the last one again: a process for each slot, and a driver.
        if self._restocking is not None:
            self._restocking.cancel()
        self._restocking = asyncio.get_running_loop().call_later(
            _RESTOCK_DELAY_S, self._start_spares, self._slots + 1
        )

    async def end_all(self) -> None:
        self._latest_venv = None
        self._close(self._idle)
        await self._closed()
        self._servers.close()

    def _trim(self) -> None:
        """Keep a bounded number for tasks. A driver's holds its paused flow, and must stay."""
        for_tasks = [p for p, held in self._idle.items() if not (held and held.is_driver)]
        self._close(for_tasks[: max(len(for_tasks) - self._most_idle, 0)])

    def _take(self, wanted: Owner | None, venv: Venv) -> TaskProcess | None:
        for process, owner in self._idle.items():
            if owner == wanted and process.venv == venv:
                del self._idle[process]
                return process
        return None

    def _rivals_of(self, wanted: Reservation) -> list[TaskProcess]:
        """Return the processes that hold any of the memory or GPUs that are short for a new one."""
        rivals: list[TaskProcess] = []
        held = self._holding
        if wanted.needs.memory + sum(each.needs.memory for each in held.values()) > self._memory:
            rivals += (
                process for process in held if wanted.needs.memory and held[process].needs.memory
            )
        for gpu in wanted.gpu_ids:
            users = [process for process in held if gpu in held[process].gpu_ids]
            shares = [wanted.needs.gpus, *(held[process].needs.gpus for process in users)]
            if sum(map(thousandths_of_each, shares)) > thousandths_of_each(1):
                rivals += users
        return rivals

    async def _close_a_rival(self, wanted: Reservation) -> None:
        if not self._closing:
            rivals = self._rivals_of(wanted)
            self._close([process for process in self._idle if process in rivals][:1])
        if self._closing:
            await self._closed()
        else:  # The master has stopped an attempt, and word of that is on its way.
            await asyncio.sleep(LIMITS.progress_s)

    def _start_spares(self, count: int) -> None:
        """Have `count` unused processes ready, in the venv that was used last."""
        spares = [process for process, owner in self._idle.items() if owner is None]
        outdated = [process for process in spares if process.venv != self._latest_venv]
        self._close(outdated)
        if self._has_spares and self._latest_venv is not None:
            with suppress(OSError):  # the attempt that needs the process will report it
                for _ in range(count - len(spares) + len(outdated)):
                    self._idle[self._start(self._latest_venv)] = None

    def _close(self, processes: Iterable[TaskProcess]) -> None:
        for process in list(processes):
            self._idle.pop(process, None)
            closing = asyncio.create_task(self._end(process))
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def _end(self, process: TaskProcess) -> None:
        try:
            await process.close()
        finally:
            self._holding.pop(process, None)

    async def _closed(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)
