"""Takes jobs into the store and out of it, so that a successor can pick up at any point."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

import structlog

from cartwheel.cluster.remote import reason
from cartwheel.cluster.tls import ClusterKey
from cartwheel.master.appender import Appender
from cartwheel.master.job import Job
from cartwheel.master.job_log import JobLog
from cartwheel.master.journal import Journal, claim_life, read_journal
from cartwheel.master.rejects import rejects_of
from cartwheel.master.reports import report_of
from cartwheel.master.sealing import sealed, unsealed
from cartwheel.master.store import Store, name_in
from cartwheel.master.submission import Submission
from cartwheel.master.tenure import Tenure
from cartwheel.master.timeline import Timeline
from cartwheel.model.failures import Refused
from cartwheel.model.history import Tried
from cartwheel.model.journal import Ended, Entry, Planned, Submitted
from cartwheel.model.limits import LIMITS
from cartwheel.model.report import Report
from cartwheel.model.request import JobRequest

log = structlog.get_logger()


class Superseded(Exception):
    """A later master has claimed the store."""


class Ledger:
    def __init__(self, store: Store, tenure: Tenure, key: ClusterKey | None) -> None:
        self.store, self.tenure, self._key = store, tenure, key

    async def begin(self, request: JobRequest) -> Submission:
        """Raises Refused."""
        now = time.time()
        if request.purpose != "run":
            return Submission(Job(request), now, None, self._log(request.id, 0), Timeline())
        try:
            earlier, life, log_size = await asyncio.to_thread(self._take_on, request)
            submission = self._submission([*earlier, Submitted(request, now)], now, life, log_size)
            assert submission.journal is not None
            submission.journal.record(sealed(request, now, self._key))
            if self.tenure.has_successors:
                await self.secure(submission, patience_s=0)
        except (OSError, Superseded) as error:
            with suppress(OSError, KeyError):
                await asyncio.to_thread(self.tenure.unmark, request.id)
            if isinstance(error, Superseded):
                raise
            raise Refused(f"the master cannot write to its store ({reason(error)})") from None
        return submission

    async def recover(self) -> list[Submission]:
        """Without successors, a job that has lost its master has failed."""
        recovered = []
        for job_id in await asyncio.to_thread(self.tenure.claim_orphans):
            entries, life, log_size = await asyncio.to_thread(self._continue, job_id)
            if not entries:  # it was never accepted, or has been put away
                await asyncio.to_thread(self.tenure.unmark, job_id)
                continue
            latest = [entry for entry in entries if isinstance(entry, Submitted)][-1]
            trouble = None if self.tenure.has_successors else "the process that ran it was killed"
            try:
                entries[entries.index(latest)] = latest = unsealed(latest, self._key)
            except Refused as refusal:
                trouble = str(refusal)
            submission = self._submission(entries, latest.at, life, log_size)
            job = submission.job
            if isinstance(entries[-1], Ended):
                await self.end(submission, entries[-1])
            elif trouble:
                output = submission.publication
                is_done = output is not None and await asyncio.to_thread(output.is_published)
                report = (
                    report_of(job, "succeeded", None)
                    if is_done
                    else report_of(job, "failed", trouble)
                )
                await self.end(submission, Ended(report, None))
            else:
                log.info("job recovered", job=job_id, life=life)
                recovered.append(submission)
        return recovered

    async def secure(self, submission: Submission, patience_s: float = LIMITS.no_store_s) -> None:
        """Once this returns, any successor will see all that the journal has now.

        A successor claims its epoch before it reads, and this writes before it looks for one.
        """
        deadline = time.monotonic() + patience_s
        while submission.journal is not None:
            try:
                await submission.journal.flush(durable=self.tenure.has_successors)
                if self.tenure.has_successors and not await asyncio.to_thread(
                    self.tenure.is_current
                ):
                    raise Superseded
                return
            except OSError:
                if time.monotonic() >= deadline:
                    raise
            await asyncio.sleep(LIMITS.heartbeat_s)

    async def decide(self, submission: Submission, ended: Ended) -> None:
        if submission.journal is not None:
            submission.journal.record(ended)
            with suppress(OSError):  # a job must end, even with a store that is full
                await self.secure(submission, patience_s=LIMITS.stop_s)

    async def end(self, submission: Submission, ended: Ended) -> Report:
        await self.decide(submission, ended)
        return await self.put_away(submission, ended.report)

    async def put_away(self, submission: Submission, report: Report) -> Report:
        await submission.log.flush()
        has_rejects = report.rejected and report.status == "succeeded"
        report = replace(
            report,
            submitted=submission.submitted,
            duration=time.time() - submission.submitted,
            log=self.store.place_of("logs", submission.id) if submission.log.size else None,
            rejects=self.store.place_of("rejects", submission.id) if has_rejects else None,
        )
        try:
            if submission.journal is not None:
                await asyncio.to_thread(self._put_away, submission, report)
            submission.is_put_away = True
        except OSError as error:
            log.error("report not stored", job=submission.id, why=str(error))
            lost = f"the master could not store the report and rejects ({reason(error)})"
            report = replace(report, warnings=(*report.warnings, lost), rejects=None)
        return report

    def entries_of(self, job: str) -> list[Entry]:
        entries = _without_refused_resumes(
            read_journal(self.store.files, name_in("journals", job))[0]
        )
        return [unsealed(e, self._key) if isinstance(e, Submitted) else e for e in entries]

    def _take_on(self, request: JobRequest) -> tuple[list[Entry], int, int]:
        name_in("journals", request.id)
        self.store.keep_wheels(request.software.all_wheels())
        try:
            self.tenure.mark(request.id)
        except FileExistsError:
            raise Refused(f"job {request.id} is still running") from None
        if not request.is_resumed:
            return [], 0, 0
        try:
            if not (found := self._continue(request.id))[0]:
                raise Refused(f"job {request.id} can no longer be resumed. Submit it anew")
        except Refused:
            self.tenure.unmark(request.id)
            raise
        return found

    def _continue(self, job: str) -> tuple[list[Entry], int, int]:
        """Its entries, its new life, and the size of its log."""
        files, folder = self.store.files, name_in("journals", job)
        entries, life = read_journal(files, folder)
        if entries:
            claim_life(files, folder, life, len(entries), f"{self.tenure.epoch}-{time.time_ns()}")
            entries = _without_refused_resumes(entries)
            latest = [entry for entry in entries if isinstance(entry, Submitted)][-1]
            self.store.keep_wheels(latest.request.software.all_wheels())
        return entries, life, files.appended_size(name_in("logs", job))

    def _put_away(self, submission: Submission, report: Report) -> None:
        if not self.tenure.is_current():
            raise Superseded
        if submission.publication is not None:
            submission.publication.settle()
        if report.rejects:
            self.store.save_rejects(submission.id, rejects_of(submission.job))
        has_succeeded = report.status == "succeeded"
        if not (report.status == "refused" and submission.job.is_replanning):
            history = submission.timeline.history_of(submission.job, has_succeeded=has_succeeded)
            self.store.save(report, history)
        if has_succeeded:
            self.store.forget_work(submission.id)
        self.tenure.unmark(submission.id)

    def _submission(self, entries: list[Entry], at: float, life: int, log_size: int) -> Submission:
        job = Job.recovered(entries, life)
        journal = Journal(self.store.files, name_in("journals", job.id), life)
        timeline = Timeline(entry for entry in entries if isinstance(entry, Tried))
        return Submission(job, at, journal, self._log(job.id, log_size), timeline)

    def _log(self, job: str, size: int) -> JobLog:
        return JobLog(Appender(self.store.files, name_in("logs", job)), size)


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
