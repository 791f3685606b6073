"""Takes jobs into the store and out of it, so that a successor can pick up at any point."""

import asyncio
import time
from contextlib import nullcontext, suppress
from dataclasses import replace

import structlog

from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.object_store import reason
from cartwheel.master.job_handle import JobHandle
from cartwheel.master.persistence.appender import Appender
from cartwheel.master.persistence.env_encryption import opened, sealed, sealed_entry, unsealed
from cartwheel.master.persistence.job_history import Timeline
from cartwheel.master.persistence.job_log import JobLog
from cartwheel.master.persistence.journal import (
    Journal,
    as_entry,
    claim_incarnation,
    read_journal,
    refusing_unknown_entries,
)
from cartwheel.master.persistence.lease import Lease, noted_ending
from cartwheel.master.persistence.store import Store, name_in
from cartwheel.master.scheduler.report import report_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.rejects import rejects_of
from cartwheel.model.clock import AwakeClock
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import JobRequest
from cartwheel.model.journal import JOURNAL_VERSION, Ended, Entry, Planned, Submitted
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.history import AttemptRecord
from cartwheel.model.reporting.report import Report

log = structlog.get_logger()


class Superseded(Exception):
    """A later master has claimed the store."""


class JobStore:
    def __init__(self, store: Store, tenure: Lease, key: ClusterKey | None, policy: Policy) -> None:
        self.store, self.tenure, self._key, self._policy = store, tenure, key, policy

    async def begin(self, request: JobRequest) -> JobHandle:
        """Raises Refused."""
        now = time.time()
        if request.purpose != "run":
            return JobHandle(Job(request), now, None, self._log(request.id, 0), Timeline())
        try:
            earlier, incarnation, log_size = await asyncio.to_thread(self._take_on, request)
            submission = self._submission(
                [*earlier, Submitted(request, now)], now, incarnation, log_size
            )
            assert submission.journal is not None
            submission.journal.record(sealed(request, now, self._key))
            if self.tenure.has_successors:
                await self.secure(submission, patience_s=0)
        except (OSError, Superseded) as error:
            with suppress(OSError, KeyError):
                await asyncio.to_thread(self.tenure.unmark, request.id)
            if isinstance(error, Superseded):
                raise
            raise InvalidRequest(
                f"the master cannot write to its store ({reason(error)})"
            ) from None
        return submission

    async def recover(self) -> list[JobHandle]:
        """The jobs that a master has left. Those that cannot go on have their `ended`."""
        recovered = []
        for job in await asyncio.to_thread(self.tenure.claim_orphans):
            try:
                if submission := await self._recovered(job):
                    recovered.append(submission)
                else:  # it was never accepted, or has been put away
                    await asyncio.to_thread(self.tenure.unmark, job)
            except Exception as error:  # one job must not stop the others
                if isinstance(error, OSError) and self.tenure.has_successors:
                    raise
                log.warning("job left alone", job=job, why=repr(error))
                self.tenure.leave(job)
        return recovered

    async def reopen(self, job: str) -> JobHandle | None:
        """Take back a job that has ended without success, but whose client has published it."""
        report = await asyncio.to_thread(self.store.report_of, job)
        if report is None or report.status == "succeeded":
            return None
        await asyncio.to_thread(self.tenure.mark, job)
        submission = await self._recovered(job)
        if submission is None:
            await asyncio.to_thread(self.tenure.unmark, job)
        return submission

    def record(self, submission: JobHandle, entry: Entry) -> None:
        if submission.journal is not None:
            submission.journal.record(sealed_entry(entry, submission.request, self._key))

    def note_fault(self, job: str) -> None:
        with suppress(OSError):
            self.store.files.append(name_in("faults", job), b"x")

    async def _recovered(self, job: str) -> JobHandle | None:
        entries, incarnation, log_size = await asyncio.to_thread(self._continue, job)
        if not entries:
            return None
        latest = [entry for entry in entries if isinstance(entry, Submitted)][-1]
        trouble = await asyncio.to_thread(self._obstacle, job)
        try:
            entries[entries.index(latest)] = latest = unsealed(latest, self._key)
        except InvalidRequest as refusal:
            trouble = str(refusal)
        submission = self._submission(entries, latest.at, incarnation, log_size)
        if isinstance(entries[-1], Ended):
            submission.ended = entries[-1]
            submission.is_decided = entries[-1].report.submitted > 0  # 0.1.0 recorded no times
        elif noted := noted_ending(job):
            report = report_of(submission.job, noted.status, noted.error)
            submission.ended = Ended(replace(report, duration=noted.duration), None)
        elif trouble:
            submission.ended = Ended(report_of(submission.job, "failed", trouble), None)
        elif await asyncio.to_thread(_is_published, submission):
            submission.ended = _success(submission)
        return submission

    def _obstacle(self, job: str) -> str | None:
        if not self.tenure.has_successors:
            return f"the local cluster died. `cartwheel resume {job}` continues the job"
        # Or a job that breaks its master would break each of its successors too.
        faults = self.store.files.appended_size(name_in("faults", job))
        if faults >= self._policy.crashes_per_task:
            return f"{faults} masters broke down while it ran. Their logs say why"
        return None

    async def secure(self, submission: JobHandle, patience_s: float | None = None) -> None:
        """Once this returns, any successor will see all that the journal has now.

        A successor claims its epoch before it reads, and this writes before it looks for one.
        """
        clock = AwakeClock(LIMITS.web_s)
        while submission.journal is not None:
            try:
                await submission.journal.flush(durable=self.tenure.has_successors)
                if self.tenure.has_successors and not await asyncio.to_thread(
                    self.tenure.is_current
                ):
                    raise Superseded
                return
            except OSError:
                if clock.now() >= (self._policy.no_store_s if patience_s is None else patience_s):
                    raise
            await asyncio.sleep(LIMITS.heartbeat_s)

    async def decide(self, submission: JobHandle, patience_s: float) -> Report:
        """Journal its `ended`. If its output turns out to be published, it has succeeded after all.

        The journal comes first: a successor that has not seen it may be publishing the job.
        """
        assert submission.ended is not None
        if not submission.is_decided:
            await self._record_end(submission, submission.ended, patience_s)
        if submission.ended.report.status != "succeeded" and (
            submission.is_published or await asyncio.to_thread(self._withdraw, submission)
        ):
            await self._record_end(submission, _success(submission), patience_s)
        return submission.ended.report

    async def put_away(self, submission: JobHandle) -> Report:
        """Returns what to tell its clients. Unless it `is_put_away`, this is to be done again."""
        assert submission.ended is not None
        await submission.log.flush()
        has_rejects = (report := submission.ended.report).rejected and report.status == "succeeded"
        report = replace(
            report,
            log=self.store.place_of("logs", submission.id) if submission.log.size else None,
            rejects=self.store.place_of("rejects", submission.id) if has_rejects else None,
        )
        try:
            if submission.journal is not None:
                with suppress(OSError):
                    await submission.journal.flush(durable=not submission.is_decided)
                    submission.is_decided = True
                await asyncio.to_thread(self._put_away, submission, report)
            submission.is_put_away = True
        except OSError as error:
            if submission.report is None:
                log.warning("report not stored", job=submission.id, why=str(error))
            lost = f"the master could not store the report and rejects ({reason(error)})"
            report = replace(report, warnings=(*report.warnings, lost), rejects=None)
        return report

    async def _record_end(self, submission: JobHandle, ended: Ended, patience_s: float) -> None:
        at = submission.submitted
        duration = ended.report.duration or time.time() - at
        report = replace(ended.report, submitted=at, duration=duration)
        submission.ended = replace(ended, report=report)
        if submission.journal is None:
            return
        submission.journal.record(submission.ended)
        try:
            await self.secure(submission, patience_s)
            submission.is_decided = True
        except OSError:  # a job must end, even with a store that is full
            submission.is_decided = self.tenure.note_ending(submission.id, report)

    def _withdraw(self, submission: JobHandle) -> bool:
        with suppress(OSError):
            if submission.publication is not None and not self.tenure.is_current():
                raise Superseded
        with suppress(OSError):
            return submission.publication is not None and submission.publication.withdraw()
        return False

    def entries_of(self, job: str) -> list[Entry]:
        entries = _without_refused_resumes(self._read(job)[0])
        return [unsealed(e, self._key) if isinstance(e, Submitted) else e for e in entries]

    def _read(self, job: str) -> tuple[list[Entry], int]:
        entries, incarnation = read_journal(self.store.files, folder := name_in("journals", job))
        with refusing_unknown_entries(folder, JOURNAL_VERSION):
            return list(map(as_entry, opened(entries, self._key))), incarnation

    def _take_on(self, request: JobRequest) -> tuple[list[Entry], int, int]:
        name_in("journals", request.id)
        self.store.keep_wheels(request.environment.all_wheels())
        try:
            self.tenure.mark(request.id)
        except FileExistsError:
            raise InvalidRequest(f"job {request.id} is still running") from None
        if not request.is_resumed:
            return [], 0, 0
        try:
            if not (found := self._continue(request.id))[0]:
                raise InvalidRequest(f"job {request.id} can no longer be resumed. Submit it anew")
        except InvalidRequest:
            self.tenure.unmark(request.id)
            raise
        return found

    def _continue(self, job: str) -> tuple[list[Entry], int, int]:
        """Its entries, its new life, and the size of its log."""
        files, folder = self.store.files, name_in("journals", job)
        entries, incarnation = self._read(job)
        if entries:
            # On `local` the earlier master is dead, and a full store must not hide how it ended.
            mark = f"{self.tenure.epoch}-{time.time_ns()}"
            with nullcontext() if self.tenure.has_successors else suppress(OSError):
                claim_incarnation(files, folder, incarnation, len(entries), mark)
            entries = _without_refused_resumes(entries)
            latest = [entry for entry in entries if isinstance(entry, Submitted)][-1]
            self.store.keep_wheels(latest.request.environment.all_wheels())
        return entries, incarnation, files.appended_size(name_in("logs", job))

    def _put_away(self, submission: JobHandle, report: Report) -> None:
        if not self.tenure.is_current():
            raise Superseded
        has_succeeded = report.status == "succeeded"
        # Until a success is on record, the staging folder is the proof of it.
        if submission.publication is not None and (submission.is_decided or not has_succeeded):
            submission.publication.settle()
        if report.rejects:
            self.store.save_rejects(submission.id, rejects_of(submission.job))
        if not (report.status == "refused" and submission.job.is_replanning):
            history = submission.timeline.history_of(submission.job, has_succeeded=has_succeeded)
            self.store.save(report, history)
        if has_succeeded:
            self.store.forget_work(submission.id)
        if submission.job.incarnation:
            self.store.files.remove(name_in("faults", submission.id))
        self.tenure.unmark(submission.id)

    def _submission(
        self, entries: list[Entry], at: float, incarnation: int, log_size: int
    ) -> JobHandle:
        job = Job.recovered(entries, incarnation)
        journal = Journal(self.store.files, name_in("journals", job.id), incarnation)
        timeline = Timeline(entry for entry in entries if isinstance(entry, AttemptRecord))
        return JobHandle(job, at, journal, self._log(job.id, log_size), timeline)

    def _log(self, job: str, size: int) -> JobLog:
        return JobLog(Appender(self.store.files, name_in("logs", job)), size)


def _success(submission: JobHandle) -> Ended:
    return Ended(report_of(submission.job, "succeeded", None), None)


def _is_published(submission: JobHandle) -> bool:
    with suppress(OSError):
        return submission.publication is not None and submission.publication.is_published()
    return False


def _without_refused_resumes(entries: list[Entry]) -> list[Entry]:
    """Such a try leaves the job as it was."""
    kept: list[Entry] = []
    unplanned_from = 0
    for entry in entries:
        if isinstance(entry, Submitted | Planned):
            unplanned_from = len(kept) if isinstance(entry, Submitted) else 0
        kept.append(entry)
        if unplanned_from and isinstance(entry, Ended) and entry.report.status == "refused":
            del kept[unplanned_from:]
    return kept
