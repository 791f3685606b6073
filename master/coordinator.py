"""The shell around the scheduler: it feeds it events, and carries out its commands."""

import asyncio
import functools
import time
from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, assert_never

import structlog

from cartwheel.common.asyncio_tools import in_this_thread
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.object_store import reason
from cartwheel.master.connections.closures import ClosureStore
from cartwheel.master.connections.worker import Links, WorkerLink
from cartwheel.master.job_handle import JobHandle
from cartwheel.master.persistence.job_store import JobStore, Superseded
from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.report import progress_of
from cartwheel.model.clock import AwakeClock
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, CommitResult, Part
from cartwheel.model.execution.failures import Crash, JobError, Outcome, RunsLost
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.task_protocol import Printed
from cartwheel.model.execution.tasks import Assignment, AttemptId
from cartwheel.model.job.request import JobRequest
from cartwheel.model.journal import Ended
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.report import Progress

log = structlog.get_logger()


class Totals:
    """What has ended under this master."""

    def __init__(self) -> None:
        self.jobs: Counter[str] = Counter()
        self.attempts: Counter[str] = Counter()
        self.attempt_seconds = 0.0


class Coordinator:
    def __init__(self, ledger: JobStore, key: ClusterKey | None, policy: Policy) -> None:
        self.ledger, self._store, self._policy = ledger, ledger.store, policy
        self.scheduler = Scheduler(ledger.tenure.epoch, policy)
        self.closures = ClosureStore(self._store.files, key)
        self.connections = Links(
            ledger.tenure.epoch,
            key,
            self._store.wheels,
            self.closures,
            self._tell,
            self._spawn,
            policy,
        )
        self.jobs: dict[str, JobHandle] = {}
        self.links, self.submissions = self.connections, self.jobs
        self.superseded = self.connections.superseded
        self._attempts: dict[AttemptId, asyncio.Task[None]] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._is_closed, self.totals = False, Totals()
        # After a fault of its own, its state cannot be trusted. Whoever runs it must then exit.
        self.broken = asyncio.Event()
        self._recovering, self._clock = asyncio.Lock(), AwakeClock(LIMITS.heartbeat_s)
        self._tell(events.Tick(self._clock.now()))

    async def open(self) -> None:
        """Recovered jobs wait a moment for the workers, which hold their finished work."""
        recovered = await self._recover()

        async def take_up() -> None:
            await self.connections.gathered()
            for submission in recovered:
                self._schedule(submission)

        for work in (self._tick(), self._keep_house(), *([take_up()] if recovered else ())):
            self._spawn(work)

    async def end_orphans(self) -> None:
        """Another `local` cluster may have been killed since this one began."""
        if not self.ledger.tenure.has_successors:
            await asyncio.shield(self._recover())

    def break_down(self, error: BaseException) -> None:
        if not self._is_closed:
            log.error("the master has broken down", exc_info=error)
            self._is_closed = True
            self.broken.set()

    async def close(self) -> None:
        """What is under way is left to a successor."""
        self._is_closed = True
        for chore in self._chores:
            chore.cancel()
        journals = [job.journal.flush() for job in self.jobs.values() if job.journal]
        await asyncio.gather(*self._chores, *journals, return_exceptions=True)
        await self.connections.close()
        if self.broken.is_set() and self.ledger.tenure.has_successors:
            for job in [job.id for job in self.jobs.values() if job.journal]:
                await asyncio.to_thread(self.ledger.note_fault, job)

    async def submit(self, request: JobRequest) -> JobHandle:
        """Raises Refused."""
        if request.purpose == "run" and len(self.scheduler.queue) >= self._policy.queued_jobs:
            if request.upload_bytes and not request.is_resumed:
                await asyncio.to_thread(self._store.forget_work, request.id)
            raise InvalidRequest(
                f"{self._policy.queued_jobs:,} jobs are waiting already, which is the limit. "
                "Submit again later"
            )
        with self._unless_superseded():
            submission = await self.ledger.begin(request)
            log.info("job submitted", job=request.id, name=request.name)
            self.jobs[request.id] = submission
            self._schedule(submission)
            return submission
        raise InvalidRequest("another master has just taken over. Submit again")

    def cancel(self, job: str, reason: str) -> None:
        if (submission := self.jobs.get(job)) and not submission.is_publishing:
            submission.cancellation = reason
            self._tell(events.JobCancelled(job, reason))

    def settle(self, receipt: CommitResult) -> None:
        if (submission := self.jobs.get(receipt.job)) and submission.is_publishing:
            submission.delivery = None
            submission.is_publishing = submission.is_in_doubt = False
            if receipt.is_declined:
                self.cancel(receipt.job, "it was interrupted")
            else:
                self._tell(events.CommitEnded(receipt.job, receipt.failure))
            self.count_clients(submission)

    async def hear_from_client(self, receipt: CommitResult) -> None:
        """One that was frozen or killed while it published may come when the job has gone on."""
        submission = self.jobs.get(receipt.job)
        if (submission and submission.is_publishing) or receipt != CommitResult(receipt.job, None):
            self.settle(receipt)
        elif submission is None or submission.publication is not None:
            await asyncio.wait([self._spawn(self._succeed_late(receipt.job))])

    def count_clients(self, submission: JobHandle) -> None:
        has_client = submission.followers > 0 or submission.is_publishing
        self._tell(events.ClientsChanged(submission.id, has_client))

    def progress(self, job: str) -> Progress | None:
        if (state := self.scheduler.jobs.get(job)) is None:
            return Progress("queued", ()) if job in self.scheduler.queue else None
        submission = self.jobs[job]
        is_waiting = submission.delivery is not None and not submission.is_publishing
        return Progress("waiting for its client", ()) if is_waiting else progress_of(state)

    async def _recover(self) -> list[JobHandle]:
        """Returns those that go on."""
        async with self._recovering:
            recovered = await self.ledger.recover()
            self.jobs |= {submission.id: submission for submission in recovered}
            for submission in recovered:
                if submission.ended:
                    await self._conclude(submission, patience_s=0)
                else:
                    log.info(
                        "job recovered", job=submission.id, incarnation=submission.job.incarnation
                    )
        return [submission for submission in recovered if not submission.ended]

    def _schedule(self, submission: JobHandle) -> None:
        self._tell(events.JobSubmitted(submission.job))
        if submission.cancellation:  # while it waited for its workers
            self.cancel(submission.id, submission.cancellation)
        self.count_clients(submission)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(LIMITS.heartbeat_s)
            self._tell(events.Tick(self._clock.now()))

    async def _keep_house(self) -> None:
        """A worker that joins hours into a job needs its wheels too."""
        while True:
            jobs = self.jobs.values()
            wheels = {wheel for job in jobs for wheel in job.request.environment.all_wheels()}
            with suppress(OSError, InvalidRequest):
                await asyncio.to_thread(self._store.keep_wheels, wheels)
                await asyncio.to_thread(self._store.tidy, time.time())
            await asyncio.sleep(LIMITS.housekeeping_s)

    def _tell(self, event: events.Event) -> None:
        if self._is_closed:
            return
        if isinstance(event, events.WorkerJoined) and event.info.jobs:
            self._spawn(
                self._release_ended(self.connections.attached[event.worker], event.info.jobs)
            )
        try:
            for command in self.scheduler.handle(event):
                self._obey(command)
        except Exception as error:  # its caller may be a call from a client, which would hide it
            self.break_down(error)

    def _obey(self, command: commands.Command) -> None:
        match command:
            case commands.CheckInputs(job, worker):
                self._spawn(self._survey(self.jobs[job], worker, self.connections.attached[worker]))
            case commands.StartAttempt(worker, assignment, is_backup):
                submission = self.jobs[assignment.attempt.job]
                submission.timeline.begin(assignment.attempt, worker, is_backup)
                submission.workers.add(worker)
                run = self._run(submission, self.connections.attached[worker], assignment)
                self._attempts[assignment.attempt] = self._spawn(run)
            case commands.StopAttempt(attempt, cause):
                self._attempts.pop(attempt).cancel()
                self._note_end(attempt, cause)
            case commands.DropOutputs(worker, attempts):
                self._spawn(self.connections.attached[worker].drop(attempts))
            case commands.Dismiss(worker):
                self._spawn(self.connections.attached[worker].dismiss())
            case commands.Record(job, entry):
                self.ledger.record(self.jobs[job], entry)
            case commands.Commit(job, delivery):
                self.jobs[job].is_publishing = True
                self._spawn(self._commit(self.jobs[job], delivery))
            case commands.Finish(job, ended):
                self._spawn(self._finish(self.jobs[job], ended))
            case _:
                assert_never(command)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._on_chore_done)
        return task

    def _on_chore_done(self, task: asyncio.Task[None]) -> None:
        self._chores.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.break_down(error)

    @contextmanager
    def _unless_superseded(self) -> Iterator[None]:
        try:
            yield
        except Superseded:
            self.connections.superseded.set()

    async def _survey(self, submission: JobHandle, worker: str, link: WorkerLink) -> None:
        sight = await link.survey(submission.request.local_files, submission.id)
        if sight.holdings:
            submission.workers.add(worker)
        if self.connections.attached.get(worker) is link:
            self._tell(events.InputsChecked(submission.id, worker, sight))

    async def _release_ended(self, link: WorkerLink, jobs: tuple[str, ...]) -> None:
        """The worker was away when these ended, or they are another master's."""
        for job in jobs:
            with suppress(OSError, InvalidRequest):
                report = await asyncio.to_thread(self._store.report_of, job)
                if submission := self.jobs.get(job):
                    submission.workers.add(link.name)
                elif report and report.status == "succeeded":
                    await link.release(job, keep=False)

    async def _run(self, submission: JobHandle, link: WorkerLink, assignment: Assignment) -> None:
        attempt = assignment.attempt
        read_upload = functools.partial(self._store.upload_block, submission.request)

        def on_news(news: TaskProgress | Printed) -> None:
            if isinstance(news, Printed):
                submission.log.add(attempt, news.text)
            else:
                self._tell(
                    events.AttemptAdvanced(attempt, news.fraction, news.is_stuck, news.is_staging)
                )

        try:
            outcome = await link.run(submission.job, assignment, on_news, read_upload)
        except Exception as error:  # a job must end, even on a fault of ours
            log.exception("attempt broke", job=attempt.job, attempt=str(attempt))
            outcome = Crash(f"the master could not run it: {error!r}")
        if isinstance(outcome, Crash | RunsLost):
            log.warning(
                "attempt failed", job=attempt.job, attempt=str(attempt), why=outcome.message
            )
        if self._attempts.pop(attempt, None):
            self._note_end(attempt, outcome)
            self._tell(events.AttemptEnded(attempt, outcome))

    def _note_end(self, attempt: AttemptId, outcome: Outcome | str) -> None:
        submission = self.jobs[attempt.job]
        tried = submission.timeline.end(attempt, outcome)
        self.totals.attempts[tried.outcome] += 1
        self.totals.attempt_seconds += tried.ended - tried.started
        if submission.journal is not None:
            submission.journal.record(tried)

    async def _commit(self, submission: JobHandle, delivery: CommitRequest) -> None:
        loop, publication = asyncio.get_running_loop(), submission.publication

        def read(part: Part) -> Iterator[bytes]:
            return in_this_thread(self.connections.read(part), loop)

        self.count_clients(submission)
        with self._unless_superseded():
            try:
                await self.ledger.secure(submission)
            except OSError as error:
                trouble = JobError(f"the master cannot write to its store ({reason(error)})")
                self.settle(CommitResult(submission.id, trouble))
                return
            if publication is not None and await asyncio.to_thread(submission.can_commit):
                inputs = submission.request.files()
                failure = await asyncio.to_thread(publication.publish, delivery, inputs, read)
                self.settle(CommitResult(submission.id, failure))
            else:
                submission.delivery, submission.is_publishing = delivery, False
                submission.announce()
                self.count_clients(submission)

    async def _finish(self, submission: JobHandle, ended: Ended) -> None:
        if submission.is_in_doubt and submission.publication and ended.report.error:
            error = f"{ended.report.error}. Its client was publishing, and may have finished"
            ended = replace(ended, report=replace(ended.report, error=error))
        submission.ended, submission.delivery = ended, None
        with self._unless_superseded():
            await self._conclude(submission, min(LIMITS.stop_s, self._policy.no_store_s))

    async def _succeed_late(self, job: str) -> None:
        if submission := self.jobs.get(job):
            submission.is_published = True
            self.cancel(job, "its client has published it")
            while job in self.jobs and submission.report is None:
                await submission.changes_within(LIMITS.progress_s)
        with self._unless_superseded(), suppress(OSError, InvalidRequest):
            if submission := await self.ledger.reopen(job):
                submission.is_published, self.jobs[job] = True, submission
                await self._conclude(submission, min(LIMITS.stop_s, self._policy.no_store_s))

    async def _conclude(self, submission: JobHandle, patience_s: float) -> None:
        """Clean up first, so that a client that has the report finds nothing left behind."""
        job, report = submission.id, await self.ledger.decide(submission, patience_s)
        keep = submission.journal is not None and report.status != "succeeded"
        links = [
            link for name in submission.workers if (link := self.connections.attached.get(name))
        ]
        await asyncio.gather(*(link.release(job, keep=keep) for link in links))
        submission.report = await self.ledger.put_away(submission)
        log.info("job ended", job=job, status=report.status, seconds=round(report.duration, 3))
        self.totals.jobs[report.status] += 1
        submission.announce()
        if submission.is_put_away:
            del self.jobs[job]
        else:
            self._spawn(self._put_away_later(submission))

    async def _put_away_later(self, submission: JobHandle) -> None:
        """Until the store has room, questions about the job are answered from memory."""
        with self._unless_superseded():
            while not submission.is_put_away:
                await asyncio.sleep(LIMITS.heartbeat_s)
                submission.report = await self.ledger.put_away(submission)
            del self.jobs[submission.id]
