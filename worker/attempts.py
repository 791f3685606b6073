"""The attempts that run on a worker, by job, and the host that each of them gets."""

import asyncio
import functools
import shutil
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from cartwheel.common.asyncio_tools import in_thread
from cartwheel.common.commit import staging_at
from cartwheel.model.execution.failures import Crash, Outcome
from cartwheel.model.execution.plan import Plan
from cartwheel.model.execution.portions import StopEarly
from cartwheel.model.execution.rates import TurnsGiven, TurnsWanted
from cartwheel.model.execution.results import TaskProgress, TaskResult
from cartwheel.model.execution.task_protocol import Printed, Slice
from cartwheel.model.execution.tasks import Assignment, PlanTask, Shuffle
from cartwheel.model.job.inputs import Block
from cartwheel.worker.environments.leases import JobVenvs
from cartwheel.worker.host import Runner, TaskHost
from cartwheel.worker.kept.keeper import Keeper
from cartwheel.worker.processes.pool import Owner, ProcessPool
from cartwheel.worker.shuffle.fetcher import ShuffleFetcher
from cartwheel.worker.shuffle.store import ShuffleStore

T = TypeVar("T")
SendToMaster = Callable[[TaskProgress | Printed | Block | TurnsWanted], Awaitable[None]]

_REMEMBERED_JOBS = 1000

# Slow stores get threads of their own, so that they do not hold up the serving of runs.
_readers = ThreadPoolExecutor(64)
_writers = ThreadPoolExecutor(64)


@dataclass
class Attempts:
    venvs: JobVenvs
    pool: ProcessPool
    store: ShuffleStore
    fetcher: ShuffleFetcher
    keeper: Keeper
    scratch: Path

    def __post_init__(self) -> None:
        self._running: dict[str, dict[asyncio.Task[Outcome], _WorkerHost]] = defaultdict(dict)
        # A job's last assignment can arrive after the message that the job has ended.
        self._ended: deque[str] = deque(maxlen=_REMEMBERED_JOBS)
        # The latest jobs whose tasks have finished here, until their outputs are deleted
        self.worked_for: deque[str] = deque(maxlen=_REMEMBERED_JOBS)

    @property
    def jobs(self) -> list[str]:
        """The jobs that have attempts or outputs here, and have not ended."""
        return list(self._running)

    async def reclaim(self, job: str) -> tuple[str, ...]:
        """Return the outputs that the job left here under an earlier master, or when it failed."""
        outputs = await asyncio.to_thread(self.store.reclaim, job)
        if outputs:
            self._running.setdefault(job, {})
        return outputs

    async def run(self, assignment: Assignment, send: SendToMaster) -> Outcome:
        job = assignment.attempt.job
        if job in self._ended and not assignment.attempt.incarnation:
            return Crash("its job has ended")
        host = _WorkerHost(assignment, self.store, self.scratch, self, send)
        task = asyncio.create_task(host.run())
        self._running[job][task] = host
        task.add_done_callback(self._running[job].pop)
        outcome = await task
        if isinstance(outcome, TaskResult) and job not in self.worked_for:
            self.worked_for.append(job)
        return outcome

    def supply(self, job: str, attempt: str, number: int, data: bytes) -> None:
        """Hand an attempt the block of the job's upload that it has asked the master for."""
        for host in self._hosts_of(job, attempt):
            if (awaited := host.awaited_blocks.get(number)) and not awaited.done():
                awaited.set_result(data)

    def tell(self, job: str, attempt: str, message: object) -> None:
        for host in self._hosts_of(job, attempt):
            if isinstance(message, TurnsGiven):
                host.turns.put_nowait(message)
            elif isinstance(message, StopEarly) and host.stop_early is not None:
                host.stop_early()

    async def end_job(self, job: str, *, keep: bool) -> None:
        self._ended.append(job)
        await self._cancel(job)
        self.fetcher.run_lists.pop(job, None)
        if not keep and job in self.worked_for:
            self.worked_for.remove(job)
        dispose = self.store.set_aside if keep else self.store.delete
        await asyncio.gather(self.pool.end_job(job), asyncio.to_thread(dispose, job))
        self.venvs.release(job)

    async def end_all(self) -> None:
        """Stop every job, but keep their outputs for the next master."""
        jobs = self.jobs
        await asyncio.gather(*map(self._cancel, jobs))
        self.fetcher.run_lists.clear()
        await self.pool.end_all()
        for job in jobs:
            self.venvs.release(job)

    def _hosts_of(self, job: str, attempt: str) -> list["_WorkerHost"]:
        """Return the attempt's host, or none if it has ended."""
        hosts = self._running.get(job, {}).values()
        return [host for host in hosts if str(host.assignment.attempt) == attempt]

    async def _cancel(self, job: str) -> None:
        running = list(self._running.pop(job, ()))
        for task in running:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


@dataclass
class _WorkerHost(TaskHost):
    """Runs the task in a pooled process, reaches other machines, and never blocks the loop."""

    worker: Attempts
    send: SendToMaster
    awaited_blocks: dict[int, asyncio.Future[bytes]] = field(default_factory=dict)
    turns: asyncio.Queue[TurnsGiven] = field(default_factory=asyncio.Queue)

    async def run(self) -> Outcome:
        outcome = await super().run()
        if isinstance(outcome, Plan) and outcome.is_last:
            self.worker.pool.dismiss(self._owner)
        elif isinstance(outcome, Crash):
            await asyncio.to_thread(self.store.make_room)  # the disk may be full
            await asyncio.to_thread(self.worker.keeper.make_room)
        return outcome

    async def execute(self, output: Path, scratch: Path) -> Outcome:
        """With `--reuse`, run the task only if its work is not kept, and then keep it."""
        task, environment = self._task, self.assignment.environment
        if task is None or task.work is None:
            return await super().execute(output, scratch)
        keeper = await self.call_disk(
            self.worker.keeper.for_task, task, task.work, environment, output, scratch
        )
        call = self.call_network if task.options.reuse_dir else self.call_disk
        if result := await call(keeper.take):
            return result
        outcome = await super().execute(output, scratch)
        if not isinstance(outcome, TaskResult):
            return outcome
        await self.send(TaskProgress(1, is_staging=True))
        return await call(keeper.keep, outcome)

    @asynccontextmanager
    async def runner(self) -> AsyncIterator[Runner]:
        venv = await self.worker.venvs.of(self._owner.job, self.assignment.environment)
        async with self.worker.pool.lease(self._owner, venv) as process:
            yield functools.partial(process.run, self)

    async def gather(self, shuffle: Shuffle, scratch: Path) -> tuple[Slice, ...]:
        return await self.worker.fetcher.gather(self._owner.job, shuffle, scratch)

    async def read_upload(self, block: Block) -> bytes:
        answer = self.awaited_blocks[block.number] = asyncio.Future[bytes]()
        try:
            await self.send(block)
            return await answer
        finally:
            if self.awaited_blocks.get(block.number) is answer:
                del self.awaited_blocks[block.number]

    async def take_turns(self, wanted: TurnsWanted) -> TurnsGiven:
        await self.send(wanted)
        return await self.turns.get()

    async def stage(self, part: Path, place: str) -> bool:
        await self.send(TaskProgress(1, is_staging=True))
        return await asyncio.get_running_loop().run_in_executor(_writers, _stage, part, place)

    async def report(self, update: TaskProgress | Printed) -> None:
        await self.send(update)

    async def call_disk(self, function: Callable[..., T], *arguments: object) -> T:
        return await in_thread(function, *arguments)

    async def call_network(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(_readers, function, *arguments)

    @property
    def _owner(self) -> Owner:
        is_driver = isinstance(self.assignment.task, PlanTask)
        return Owner(self.assignment.attempt.job, is_driver, self.assignment.reservation)


def _stage(part: Path, place: str) -> bool:
    """Return whether the part could be staged. If not, whoever commits will fetch it."""
    try:
        staging = staging_at(place)
        if not staging.is_reachable():
            return False
        staging.add(part)
    except OSError:
        return False
    # The worker's own copy now serves only a resume, which is not worth filling the disk for.
    disk = shutil.disk_usage(part)
    if part.stat().st_nlink == 1 and disk.free < disk.total // 4:
        part.unlink()
    return True
