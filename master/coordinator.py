"""The shell around the scheduler: it feeds it events, and carries out its commands."""

import asyncio
import functools
import itertools
import time
from collections import Counter, deque
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import structlog

from cartwheel.common.asyncio_tools import first_of
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.master.committer import Committer
from cartwheel.master.connections.closures import ClosureStore
from cartwheel.master.connections.pool import ConnectionPool
from cartwheel.master.connections.worker import WorkerConnection, ask_for_kept_work
from cartwheel.master.job_handle import JobHandle
from cartwheel.master.persistence.history_recorder import HistoryRecorder
from cartwheel.master.persistence.job_store import JobStore, Superseded
from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.commit import Step
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.progress import progress_of
from cartwheel.model.clock import AwakeClock
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest
from cartwheel.model.execution.failures import Crash, Outcome, RunsLost
from cartwheel.model.execution.membership import Outlook
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.task_protocol import Printed
from cartwheel.model.execution.tasks import Assignment, AttemptId, KeptOrder
from cartwheel.model.job.request import JobRequest
from cartwheel.model.journal import MasterAlive
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.history import AttemptRecord
from cartwheel.model.reporting.job_events import WorkerLost
from cartwheel.model.reporting.queries import Following
from cartwheel.model.reporting.report import Progress

log = structlog.get_logger()


class Coordinator:
    def __init__(self, job_store: JobStore, key: ClusterKey | None, policy: Policy) -> None:
        self.job_store = job_store
        self._store = job_store.store
        self._policy = policy
        epoch = job_store.lease.epoch
        self.scheduler = Scheduler(epoch, policy, interpreter_for)
        self.jobs: dict[str, JobHandle] = {}
        self.closures = ClosureStore(self._store.files, job_store.key)
        self.connections = ConnectionPool(
            epoch, key, self._store.wheels, self.closures, self._dispatch, self._spawn, policy
        )
        self.committer = Committer(job_store, self.jobs, self.connections, self._dispatch, policy)
        # Set once a worker or the store has shown that there is a later master
        self.superseded = self.connections.superseded
        # After a fault of its own, its state cannot be trusted. Whoever runs it must then exit.
        self.broken = asyncio.Event()
        self.attempts_ended: Counter[str] = Counter()
        self.attempt_seconds = 0.0
        self._attempts: dict[AttemptId, asyncio.Future[None]] = {}
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._client_numbers = itertools.count()
        self._is_closed = False
        self._recovering = asyncio.Lock()
        self._clock = AwakeClock(LIMITS.heartbeat_s)
        self._until_closed = ExitStack()

    async def open(self) -> None:
        self._until_closed.enter_context(self._store.in_use())
        self._spawn(self._tick())
        await self._recover()
        if self.superseded.is_set():
            raise Superseded
        self._spawn(self._keep_house())
        if self.jobs:
            self._spawn(self._gather_workers())

    async def end_orphans(self) -> None:
        """End the jobs of any other `local` cluster that has been killed since this one began."""
        if not self.job_store.lease.has_successors:
            await asyncio.shield(self._recover())

    async def close(self) -> None:
        """Stop, and leave the jobs that are under way to a successor."""
        self._is_closed = True
        for task in self._background_tasks:
            task.cancel()
        self._note_any_freeze()
        for history in self._open_histories():
            history.note(MasterAlive(time.time()))
        journals = {job: handle.journal for job, handle in self.jobs.items() if handle.journal}
        flushes = [journal.flush() for journal in journals.values()]
        await asyncio.gather(*self._background_tasks, *flushes, return_exceptions=True)
        if self.broken.is_set() and self.job_store.lease.has_successors:
            for job in journals:
                await asyncio.to_thread(self.job_store.note_fault, job)
        self._until_closed.close()

    async def submit(self, request: JobRequest) -> JobHandle:
        """Store the job and schedule it, or raise InvalidRequest."""
        if request.purpose == "run" and len(self.scheduler.queue) >= self._policy.queued_jobs:
            if request.upload_bytes and not request.is_resumed:
                await asyncio.to_thread(self._store.forget_work, request.id)
            raise InvalidRequest(
                f"{self._policy.queued_jobs:,} jobs are waiting already, which is the limit. "
                "Submit again later"
            )
        try:
            handle = await self.job_store.accept(request)
        except Superseded:
            self.superseded.set()
            raise InvalidRequest("another master has just taken over. Submit again") from None
        log.info("job submitted", job=request.id, name=request.name)
        self.jobs[request.id] = handle
        self._dispatch(events.JobSubmitted(handle.job))
        return handle

    def cancel(self, job: str, reason: str) -> None:
        self._dispatch(events.JobCancelled(job, reason))

    def expect(self, outlook: Outlook) -> None:
        self._dispatch(events.OutlookChanged(outlook))

    @contextmanager
    def following(self, handle: JobHandle, how: Following) -> Iterator[deque[CommitRequest]]:
        """Count a client as following the job, and yield the requests that it must be sent."""
        client = next(self._client_numbers)
        handle.followers[client] = deque()
        self._dispatch(events.ClientJoined(handle.id, client, how.is_owner, how.takes_output))
        try:
            yield handle.followers[client]
        finally:
            del handle.followers[client]
            self._dispatch(events.ClientLeft(handle.id, client))

    def progress(self, job: str) -> Progress | None:
        if job in self.scheduler.queue:
            return Progress("queued", ())
        if job not in self.scheduler.jobs:
            return None
        if self.scheduler.commits[job].step is Step.AWAITING_CLIENT:
            return Progress("waiting for its client", ())
        return replace(
            progress_of(self.scheduler.jobs[job]), waiting=self.scheduler.outlook.waiting
        )

    async def _recover(self) -> None:
        """Take over the jobs that have no master, and wait for the reports of those that end."""
        async with self._recovering:
            ending = []
            for handle, found in await self.job_store.recover():
                self.jobs[handle.id] = handle
                self._dispatch(found)
                if found.is_over:
                    ending.append(handle)
                else:
                    log.info("job recovered", job=handle.id, incarnation=handle.job.incarnation)
            for handle in ending:
                await first_of(handle.has_report, self.superseded, self.broken)

    async def _gather_workers(self) -> None:
        await self.connections.gathered()
        at_work = {worker for handle in self.jobs.values() for worker in handle.workers}
        for worker in sorted(at_work - self.connections.attached.keys()):
            self.connections.departures.await_return(worker)
        self._dispatch(events.WorkersGathered())

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(LIMITS.heartbeat_s)
            self._note_any_freeze()
            for worker in self.connections.departures.take_overdue():
                self._note_lost(worker)
            for history in self._open_histories():
                history.note_alive()
            self._dispatch(events.Tick(self._clock.now()))

    def _open_histories(self) -> list[HistoryRecorder]:
        """Return those of the running jobs. A long queue must not keep the store busy."""
        return [self.jobs[job].history for job in self.scheduler.jobs]

    def _note_any_freeze(self) -> None:
        if freeze := self.connections.departures.check_for_freeze():
            for history in self._open_histories():
                if history.last_active < freeze.at + LIMITS.frozen_s:  # or it has only just come
                    history.note(freeze)

    def _note_lost(self, worker: str) -> None:
        for job in self.scheduler.jobs:
            if worker in self.jobs[job].workers:
                self.jobs[job].history.note(WorkerLost(time.time(), worker))

    async def _keep_house(self) -> None:
        """Tidy the store, but keep the jobs' wheels: a worker may join hours into a job."""
        while True:
            environments = [handle.request.environment for handle in self.jobs.values()]
            wheels = {wheel for environment in environments for wheel in environment.all_wheels()}
            with suppress(OSError, InvalidRequest):
                await asyncio.to_thread(self._store.keep_wheels, wheels)
                await asyncio.to_thread(self._store.tidy, time.time())
            await asyncio.sleep(LIMITS.housekeeping_s)

    def _dispatch(self, event: events.Event) -> None:
        if self._is_closed:
            return
        self._note_any_freeze()
        if isinstance(event, events.WorkerLost) and event.departure == "lost":
            self._note_lost(event.worker)
        if isinstance(event, events.WorkerJoined) and event.info.jobs:
            connection = self.connections.attached[event.worker]
            self._spawn(self._release_ended(connection, event.info.jobs))
        try:
            for command in self.scheduler.handle(event):
                self._execute(command)
        except Exception as error:  # its caller may be a call from a client, which would hide it
            self._break_down(error)

    def _execute(self, command: commands.Command) -> None:
        attached = self.connections.attached
        match command:
            case commands.CheckInputs(job, worker):
                self._spawn(self._check_inputs(self.jobs[job], attached[worker]))
            case commands.FindKeptWork(workers=workers):
                self._spawn(self._find_kept_work(command, [attached[name] for name in workers]))
            case commands.TakeKeptWork(worker, order):
                for attempt, _ in order.tasks:
                    self._note_start(attempt, worker, is_backup=False)
                    self._attempts[attempt] = asyncio.Future()
                self._spawn(self._take_kept_work(attached[worker], order))
            case commands.StartAttempt(worker, assignment, is_backup):
                handle = self._note_start(assignment.attempt, worker, is_backup=is_backup)
                run = self._run(handle, attached[worker], assignment)
                self._attempts[assignment.attempt] = self._spawn(run)
            case commands.StopAttempt(attempt, cause, is_interrupted):
                self._attempts.pop(attempt).cancel()
                history = self.jobs[attempt.job].history
                self._count(history.stop(attempt, cause, is_interrupted=is_interrupted))
            case commands.AskToStopEarly(worker, attempt):
                self._spawn(attached[worker].ask_to_stop_early(attempt))
            case commands.DropOutputs(worker, attempts):
                self._spawn(attached[worker].drop_files(attempts[0].job, map(str, attempts)))
            case commands.Dismiss(worker):
                self._spawn(attached[worker].dismiss())
            case commands.RecordEntry(job, entry):
                self.job_store.record(self.jobs[job], entry)
            case commands.NoteLostWork(worker, attempts, cause):
                self.jobs[attempts[0].job].history.lose(worker, attempts, cause)
            case commands.NoteFoundWork(worker, attempts):
                self.jobs[attempts[0].job].history.find(worker, attempts)
            case _:
                self._spawn(self.committer.execute(command))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._background_tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._background_tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Superseded):
            self.superseded.set()
        elif error:
            self._break_down(error)

    def _break_down(self, error: BaseException) -> None:
        if not self._is_closed:
            log.error("the master has broken down", exc_info=error)
            self._is_closed = True
            self.broken.set()

    async def _check_inputs(self, handle: JobHandle, connection: WorkerConnection) -> None:
        visibility = await connection.check_inputs(handle.request.local_files, handle.id)
        if visibility.held_outputs:
            handle.workers.add(connection.name)
        if self.connections.attached.get(connection.name) is connection:
            self._dispatch(events.InputsChecked(handle.id, connection.name, visibility))

    async def _find_kept_work(
        self, command: commands.FindKeptWork, connections: list[WorkerConnection]
    ) -> None:
        answers = await ask_for_kept_work(connections, command.query)
        self._dispatch(events.KeptWorkFound(command.job, command.stage, answers))

    async def _take_kept_work(self, connection: WorkerConnection, order: KeptOrder) -> None:
        size = LIMITS.kept_tasks_per_message
        for first in range(0, len(order.tasks), size):
            tasks = [
                pair for pair in order.tasks[first : first + size] if pair[0] in self._attempts
            ]
            results = await connection.take_kept_work(replace(order, tasks=tuple(tasks)))
            for (attempt, _), result in zip(tasks, results, strict=True):
                if result is None:
                    self._dispatch(events.KeptWorkMissed(attempt))
                else:
                    self._end_attempt(attempt, result)

    async def _release_ended(self, connection: WorkerConnection, jobs: tuple[str, ...]) -> None:
        """Free the runs that a worker has of jobs that succeeded while it was away."""
        for job in jobs:
            with suppress(OSError, InvalidRequest):
                report = await asyncio.to_thread(self._store.report_of, job)
                if handle := self.jobs.get(job):
                    handle.workers.add(connection.name)
                elif report and report.status == "succeeded":
                    await connection.release(job, keep=False)

    async def _run(
        self, handle: JobHandle, connection: WorkerConnection, assignment: Assignment
    ) -> None:
        attempt = assignment.attempt
        read_upload = functools.partial(self._store.upload_block, handle.request)

        def on_update(update: TaskProgress | Printed) -> None:
            match update:
                case Printed():
                    handle.log.add(attempt, update.text)
                case TaskProgress():
                    self._dispatch(events.AttemptAdvanced(attempt, update))

        try:
            outcome = await connection.run(
                handle.job, assignment, on_update, read_upload, handle.rates.give
            )
        except Exception as error:  # a job must end, even on a fault of ours
            log.exception("attempt broke", job=attempt.job, attempt=str(attempt))
            outcome = Crash(f"the master could not run it: {error!r}")
        if isinstance(outcome, Crash | RunsLost):
            why = outcome.details if isinstance(outcome, Crash) else outcome.message
            log.warning("attempt failed", job=attempt.job, attempt=str(attempt), why=why)
        self._end_attempt(attempt, outcome)

    def _note_start(self, attempt: AttemptId, worker: str, *, is_backup: bool) -> JobHandle:
        handle = self.jobs[attempt.job]
        handle.history.begin(
            attempt, handle.job.task_of(attempt).stage.spec.name, worker, is_backup
        )
        handle.workers.add(worker)
        return handle

    def _end_attempt(self, attempt: AttemptId, outcome: Outcome) -> None:
        if self._attempts.pop(attempt, None):
            self._count(self.jobs[attempt.job].history.end(attempt, outcome))
            self._dispatch(events.AttemptEnded(attempt, outcome))

    def _count(self, record: AttemptRecord) -> None:
        self.attempts_ended[record.outcome] += 1
        self.attempt_seconds += record.ended - record.started
