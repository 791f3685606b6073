"""The shell around the scheduler: it feeds it events, and carries out its commands."""

import asyncio
import functools
import math
import time
from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, assert_never

import structlog

from cartwheel.cluster import rpc
from cartwheel.cluster.remote import reason
from cartwheel.cluster.tls import ClusterKey
from cartwheel.master import events
from cartwheel.master.ledger import Ledger, Superseded
from cartwheel.master.links import Links, WorkerLink
from cartwheel.master.reports import progress_of
from cartwheel.master.scheduler import Scheduler
from cartwheel.master.submission import Submission
from cartwheel.model.delivery import Delivery, Part, Receipt
from cartwheel.model.failures import Crash, JobError, Outcome, Refused, RunsLost
from cartwheel.model.limits import LIMITS, Limits
from cartwheel.model.report import Progress
from cartwheel.model.request import JobRequest
from cartwheel.model.tasks import Assignment, AttemptId, Printed, TaskProgress

log = structlog.get_logger()


class Tally:
    """What has ended under this master."""

    def __init__(self) -> None:
        self.jobs: Counter[str] = Counter()
        self.attempts: Counter[str] = Counter()
        self.attempt_seconds = 0.0


class Coordinator:
    def __init__(self, ledger: Ledger, key: ClusterKey | None, limits: Limits = LIMITS) -> None:
        self.ledger, self._store, self._limits = ledger, ledger.store, limits
        self.scheduler = Scheduler(ledger.tenure.epoch, limits)
        self.links = Links(ledger.tenure.epoch, key, self._store.wheels, self._tell)
        self.submissions: dict[str, Submission] = {}
        self._attempts: dict[AttemptId, asyncio.Task[None]] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._is_closed, self.tally = False, Tally()
        self._tell(events.Tick(time.monotonic()))

    async def open(self) -> None:
        """Recovered jobs wait a moment for the workers, which hold their finished work."""
        recovered = await self.ledger.recover()
        self.submissions |= {submission.id: submission for submission in recovered}

        async def take_up() -> None:
            await self.links.gathered()
            for submission in recovered:
                self._schedule(submission)

        for work in (self._tick(), self._keep_house(), *([take_up()] if recovered else ())):
            self._spawn(work)

    async def close(self) -> None:
        """What is under way is left to a successor."""
        self._is_closed = True
        for chore in self._chores:
            chore.cancel()
        journals = [job.journal.flush() for job in self.submissions.values() if job.journal]
        await asyncio.gather(*self._chores, *journals, return_exceptions=True)
        await self.links.close()

    async def submit(self, request: JobRequest) -> Submission:
        """Raises Refused."""
        if request.purpose == "run" and len(self.scheduler.queue) >= self._limits.queued_jobs:
            if request.upload_bytes and not request.is_resumed:
                await asyncio.to_thread(self._store.forget_work, request.id)
            raise Refused(
                f"{self._limits.queued_jobs:,} jobs are waiting already, which is the limit. "
                "Submit again later"
            )
        with self._unless_superseded():
            submission = await self.ledger.begin(request)
            log.info("job submitted", job=request.id, name=request.name)
            self.submissions[request.id] = submission
            self._schedule(submission)
            return submission
        raise Refused("another master has just taken over. Submit again")

    def cancel(self, job: str, reason: str) -> None:
        if (submission := self.submissions.get(job)) and not submission.is_publishing:
            submission.cancellation = reason
            self._tell(events.JobCancelled(job, reason))

    def settle(self, receipt: Receipt) -> None:
        if (submission := self.submissions.get(receipt.job)) and submission.is_publishing:
            submission.delivery, submission.is_publishing = None, False
            if receipt.is_declined:
                self.cancel(receipt.job, "it was interrupted")
            else:
                self._tell(events.CommitEnded(receipt.job, receipt.failure))
            self.count_clients(submission)

    def count_clients(self, submission: Submission) -> None:
        has_client = submission.followers > 0 or submission.is_publishing
        self._tell(events.ClientsChanged(submission.id, has_client))

    def progress(self, job: str) -> Progress | None:
        if (state := self.scheduler.jobs.get(job)) is None:
            return Progress("queued", ()) if job in self.scheduler.queue else None
        submission = self.submissions[job]
        is_waiting = submission.delivery is not None and not submission.is_publishing
        return Progress("waiting for its client", ()) if is_waiting else progress_of(state)

    def _schedule(self, submission: Submission) -> None:
        self._tell(events.JobSubmitted(submission.job))
        if submission.cancellation:  # while it waited for its workers
            self.cancel(submission.id, submission.cancellation)
        self.count_clients(submission)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(LIMITS.heartbeat_s)
            self._tell(events.Tick(time.monotonic()))

    async def _keep_house(self) -> None:
        """A worker that joins hours into a job needs its wheels too."""
        while True:
            jobs = self.submissions.values()
            wheels = {wheel for job in jobs for wheel in job.request.software.all_wheels()}
            with suppress(OSError):
                await asyncio.to_thread(self._store.keep_wheels, wheels)
                await asyncio.to_thread(self._store.tidy, time.time())
            await asyncio.sleep(LIMITS.housekeeping_s)

    def _tell(self, event: events.Event) -> None:
        if self._is_closed:
            return
        if isinstance(event, events.WorkerJoined) and event.info.jobs:
            self._spawn(self._release_ended(self.links.attached[event.worker], event.info.jobs))
        for command in self.scheduler.handle(event):
            self._obey(command)

    def _obey(self, command: events.Command) -> None:
        match command:
            case events.Survey(job, worker):
                self._spawn(
                    self._survey(self.submissions[job], worker, self.links.attached[worker])
                )
            case events.StartAttempt(worker, assignment, is_backup):
                submission = self.submissions[assignment.attempt.job]
                submission.timeline.begin(assignment.attempt, worker, is_backup)
                submission.workers.add(worker)
                run = self._run(submission, self.links.attached[worker], assignment)
                self._attempts[assignment.attempt] = self._spawn(run)
            case events.StopAttempt(attempt, cause):
                self._attempts.pop(attempt).cancel()
                self._note_end(attempt, cause)
            case events.DropOutputs(worker, attempts):
                self._spawn(self.links.attached[worker].drop(attempts))
            case events.Dismiss(worker):
                self._spawn(self.links.attached[worker].dismiss())
            case events.Record(job, entry):
                if journal := self.submissions[job].journal:
                    journal.record(entry)
            case events.Commit(job, delivery):
                self.submissions[job].is_publishing = True
                self._spawn(self._commit(self.submissions[job], delivery))
            case events.Finish(job):
                self._spawn(self._finish(self.submissions[job], command))
            case _:
                assert_never(command)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    @contextmanager
    def _unless_superseded(self) -> Iterator[None]:
        try:
            yield
        except Superseded:
            self.links.superseded.set()

    async def _survey(self, submission: Submission, worker: str, link: WorkerLink) -> None:
        sight = await link.survey(submission.request.local_files, submission.id)
        if sight.holdings:
            submission.workers.add(worker)
        if self.links.attached.get(worker) is link:
            self._tell(events.WorkerSurveyed(submission.id, worker, sight))

    async def _release_ended(self, link: WorkerLink, jobs: tuple[str, ...]) -> None:
        """The worker was away when these ended, or they are another master's."""
        for job in jobs:
            with suppress(OSError, Refused):
                report = await asyncio.to_thread(self._store.report_of, job)
                if submission := self.submissions.get(job):
                    submission.workers.add(link.name)
                elif report and report.status == "succeeded":
                    await link.release(job, keep=False)

    async def _run(self, submission: Submission, link: WorkerLink, assignment: Assignment) -> None:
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
            outcome = await link.run(assignment, on_news, read_upload)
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
        submission = self.submissions[attempt.job]
        tried = submission.timeline.end(attempt, outcome)
        self.tally.attempts[tried.outcome] += 1
        self.tally.attempt_seconds += tried.ended - tried.started
        if submission.journal is not None:
            submission.journal.record(tried)

    async def _commit(self, submission: Submission, delivery: Delivery) -> None:
        loop, publication = asyncio.get_running_loop(), submission.publication

        def read(part: Part) -> Iterator[bytes]:
            return rpc.in_this_thread(self.links.read(part), loop)

        self.count_clients(submission)
        with self._unless_superseded():
            try:
                await self.ledger.secure(submission)
            except OSError as error:
                trouble = JobError(f"the master cannot write to its store ({reason(error)})")
                self.settle(Receipt(submission.id, trouble))
                return
            if publication is not None and await asyncio.to_thread(submission.is_publishable):
                inputs = submission.request.files()
                failure = await asyncio.to_thread(publication.publish, delivery, inputs, read)
                self.settle(Receipt(submission.id, failure))
            else:
                submission.delivery, submission.is_publishing = delivery, False
                submission.announce()
                self.count_clients(submission)

    async def _finish(self, submission: Submission, finish: events.Finish) -> None:
        """Clean up first, so that a client that has the report finds nothing left behind."""
        job, report, submission.delivery = submission.id, finish.ended.report, None
        with self._unless_superseded():
            await self.ledger.decide(submission, finish.ended)
            keep = submission.journal is not None and report.status != "succeeded"
            links = [link for name in submission.workers if (link := self.links.attached.get(name))]
            await asyncio.gather(*(link.release(job, keep=keep) for link in links))
            submission.report = report = await self.ledger.put_away(submission, report)
            log.info("job ended", job=job, status=report.status, seconds=round(report.duration, 3))
            self.tally.jobs[report.status] += 1
            submission.announce()
            # Or a successor would take up a job whose client has been told that it failed.
            while not submission.is_put_away and self.ledger.tenure.has_successors:
                await asyncio.sleep(LIMITS.heartbeat_s)
                await self.ledger.secure(submission, patience_s=math.inf)
                await self.ledger.put_away(submission, finish.ended.report)
            del self.submissions[job]
