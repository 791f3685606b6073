"""Runs attempts: the venv, the inputs, the process, and cleaning up after them."""

import asyncio
import dataclasses
import functools
import shutil
from collections import defaultdict, deque
from contextlib import closing, suppress
from pathlib import Path

from cartwheel.common.asyncio_tools import in_thread
from cartwheel.model.execution.failures import Crash, Outcome, TaskFailureError
from cartwheel.model.execution.plan import Plan, Split
from cartwheel.model.execution.results import TaskProgress, TaskResult
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import Assignment, AttemptId, PlanTask, Shuffle, StageTask
from cartwheel.model.job.inputs import Block
from cartwheel.model.redaction import Secrets
from cartwheel.worker.environments.leases import JobVenvs
from cartwheel.worker.processes.prefetch import FetchedInputs
from cartwheel.worker.output_staging import is_in_the_way, stage
from cartwheel.worker.processes.pool import Owner, ProcessPool
from cartwheel.worker.processes.task_process import Tell
from cartwheel.worker.shuffle.fetcher import ShuffleService
from cartwheel.worker.shuffle.store import ShuffleStore

_REMEMBERED_JOBS = 1000


class Attempts:
    def __init__(
        self,
        venvs: JobVenvs,
        pool: ProcessPool,
        holdings: ShuffleStore,
        outputs: ShuffleService,
        scratch: Path,
    ) -> None:
        self._venvs, self._pool, self._holdings = venvs, pool, holdings
        self._outputs, self._scratch = outputs, scratch
        self._running: defaultdict[str, set[asyncio.Task[Outcome]]] = defaultdict(set)
        # A job's last assignment can arrive after the word that the job is over.
        self._ended: deque[str] = deque(maxlen=_REMEMBERED_JOBS)
        self._awaited: dict[tuple[str, str, int], asyncio.Future[bytes]] = {}

    @property
    def jobs(self) -> list[str]:
        """Those that have run or have runs here, and have not ended."""
        return list(self._running)

    async def take_up(self, job: str) -> tuple[str, ...]:
        """The outputs that are here from before: of an earlier master, or of a job that failed."""
        if holdings := await asyncio.to_thread(self._holdings.take_up, job):
            self._running.setdefault(job, set())
        return holdings

    async def run(self, assignment: Assignment, tell: Tell) -> Outcome:
        job = assignment.attempt.job
        if job in self._ended and not assignment.attempt.incarnation:
            return Crash("its job has ended")
        task = asyncio.create_task(self._run(assignment, tell))
        self._running[job].add(task)
        task.add_done_callback(self._running[job].discard)
        return await task

    def supply(self, job: str, attempt: str, number: int, data: bytes) -> None:
        if (awaited := self._awaited.get((job, attempt, number))) and not awaited.done():
            awaited.set_result(data)

    async def end_job(self, job: str, *, keep: bool) -> None:
        self._ended.append(job)
        await self._stop(job)
        self._outputs.forget_tables(job)
        dispose = self._holdings.set_aside if keep else self._holdings.delete
        await asyncio.gather(self._pool.end_job(job), asyncio.to_thread(dispose, job))
        self._venvs.release(job)

    async def end_all(self) -> None:
        """Their outputs stay, for the next master."""
        jobs = self.jobs
        await asyncio.gather(*map(self._stop, jobs))
        self._outputs.forget_tables()
        await self._pool.end_all()
        for job in jobs:
            self._venvs.release(job)

    async def _stop(self, job: str) -> None:
        running = list(self._running.pop(job, ()))
        for task in running:
            if not task.cancelling():
                task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    async def _run(self, assignment: Assignment, tell: Tell) -> Outcome:
        job, name, task = assignment.attempt.job, str(assignment.attempt), assignment.task
        output = self._holdings.path_of(job, name)
        scratch = self._scratch / f"{job}-{name}"
        is_kept = False
        try:
            output.parent.mkdir(exist_ok=True)
            scratch.mkdir()
            outcome = await self._carry_out(assignment, output, scratch, tell)
            if isinstance(outcome, TaskResult) and isinstance(task, StageTask):
                if task.staging is not None:
                    await tell(TaskProgress(1, is_staging=True))
                    is_staged = await stage(output, task.staging)
                    outcome = dataclasses.replace(outcome, is_staged=is_staged)
                is_kept = task.output_kind != "rows" and not (
                    outcome.is_staged and is_in_the_way(output)
                )
        except TaskFailureError as failed:
            message = Secrets(assignment.environment.env.values()).hide(failed.failure.message)
            outcome = dataclasses.replace(failed.failure, message=message)
        except OSError as error:
            outcome = Crash(f"its worker could not run it: {error}")
        finally:
            await in_thread(_clean_up, scratch, None if is_kept else output)
        if isinstance(outcome, Crash):
            await asyncio.to_thread(self._holdings.make_room)
        return outcome

    async def _carry_out(
        self, assignment: Assignment, output: Path, scratch: Path, tell: Tell
    ) -> Outcome:
        job, task = assignment.attempt.job, assignment.task
        source = None if isinstance(task, PlanTask) else task.source
        inputs = FetchedInputs(
            source.file_ranges if isinstance(source, Split) else (),
            () if isinstance(task, PlanTask) else task.not_visible,
            scratch,
            functools.partial(self._ask_master, assignment.attempt, tell),
        )
        owner = Owner(job, is_driver=isinstance(task, PlanTask))
        venv = await self._venvs.of(job, assignment.environment)
        async with self._pool.lease(owner, venv) as process:
            slices = (
                await self._outputs.gather(job, source, scratch)
                if isinstance(source, Shuffle)
                else ()
            )
            local = LocalAssignment(assignment, slices, str(output), str(scratch))
            with closing(inputs):
                outcome = await process.run(local, tell, inputs.path_of)
        # A change explains whatever else went wrong, so it is reported first.
        await inputs.check_unchanged()
        if isinstance(outcome, Plan) and outcome.is_last:
            self._pool.dismiss(owner)
        return outcome

    async def _ask_master(self, attempt: AttemptId, tell: Tell, block: Block) -> bytes:
        key = attempt.job, str(attempt), block.number
        answer = self._awaited[key] = asyncio.Future[bytes]()
        try:
            await tell(block)
            return await answer
        finally:
            if self._awaited.get(key) is answer:
                del self._awaited[key]


def _clean_up(scratch: Path, unwanted_output: Path | None) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    if unwanted_output is not None:
        with suppress(OSError):
            unwanted_output.unlink()
