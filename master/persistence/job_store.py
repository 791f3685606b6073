"""Takes jobs into the store and out of it, so that a successor can pick up at any point."""

import asyncio
import functools
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import structlog

from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.object_store import reason
from cartwheel.master.job_handle import JobHandle
from cartwheel.master.persistence import env_encryption
from cartwheel.master.persistence.history_recorder import HistoryRecorder
from cartwheel.master.persistence.job_history import history_of
from cartwheel.master.persistence.job_log import JobLog
from cartwheel.master.persistence.journal import Journal, claim_incarnation, read_journal
from cartwheel.master.persistence.lease import Lease, noted_ending
from cartwheel.master.persistence.store import Store, name_in
from cartwheel.master.scheduler.events import EndRecorded, JobRecovered
from cartwheel.master.scheduler.report import rejects_of, report_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.clock import AwakeClock
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.faults import Fault
from cartwheel.model.job.request import JobRequest
from cartwheel.model.journal import Ended, Entry, Planned, Submitted
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.job_events import MasterDied
from cartwheel.model.reporting.report import Report

log = structlog.get_logger()


class Superseded(Exception):
    """A later master has claimed the store."""


class _Claim(NamedTuple):
    """What a job's new incarnation starts from."""

    entries: list[Entry]
    incarnation: int = 0
    log_size: int = 0


@dataclass(eq=False, repr=False)
class JobStore:
    store: Store
    lease: Lease
    key: ClusterKey | None
    _policy: Policy

    async def accept(self, request: JobRequest) -> JobHandle:
        """Begin the journal of a new or resumed job. Raises InvalidRequest or Superseded."""
        now = time.time()
        if request.purpose != "run":
            job_log = JobLog(self.store.files, request.id, 0)
            history = HistoryRecorder([Submitted(request, now)])
            return JobHandle(Job(request), now, None, job_log, history)
        try:
            claim = await asyncio.to_thread(self._mark_and_claim, request)
            claim.entries.append(Submitted(request, now))
            handle = self._handle(claim, now)
            assert handle.journal is not None
            handle.journal.record(env_encryption.encrypt_env(request, now, self.key))
            if self.lease.has_successors:
                await self._sync_and_fence(handle.journal)
        except (OSError, Superseded) as error:
            with suppress(OSError, KeyError):
                await asyncio.to_thread(self.lease.unmark, request.id)
            if isinstance(error, Superseded):
                raise
            raise InvalidRequest(
                f"the master cannot write to its store ({reason(error)})"
            ) from None
        return handle

    async def recover(self) -> list[tuple[JobHandle, JobRecovered]]:
        """Take over the jobs that another master has left."""
        jobs = []
        for job in await asyncio.to_thread(self.lease.claim_orphans):
            try:
                if recovered := await self._recover(job):
                    jobs.append(recovered)
            except Exception as error:  # one job must not stop the others
                if isinstance(error, OSError) and self.lease.has_successors:
                    raise
                log.warning("job left alone", job=job, why=repr(error))
                self.lease.leave(job)
        return jobs

    async def reopen(self, job: str) -> tuple[JobHandle, JobRecovered] | None:
        """Take back an archived job, unless it has succeeded or its journal is gone."""
        report = await asyncio.to_thread(self.store.report_of, job)
        if report is None or report.status == "succeeded":
            return None
        await asyncio.to_thread(self.lease.mark, job)
        return await self._recover(job)

    def record(self, handle: JobHandle, entry: Entry) -> None:
        if handle.journal is not None:
            handle.journal.record(env_encryption.encrypt_entry(entry, handle.request, self.key))

    def note_fault(self, job: str) -> None:
        with suppress(OSError):
            self.store.files.append(name_in("faults", job), b"x")

    def fence(self) -> None:
        """Raise Superseded if a later master has claimed the store. This blocks."""
        if not self.lease.is_current():
            raise Superseded

    async def try_to_sync(self, handle: JobHandle, patience_s: float) -> str | None:
        """Sync the journal and fence. If the store keeps failing for that long, return why."""
        clock = AwakeClock(LIMITS.web_s)
        while handle.journal is not None:
            try:
                await self._sync_and_fence(handle.journal)
                break
            except OSError as error:
                if clock.now() >= patience_s:
                    return reason(error)
            await asyncio.sleep(LIMITS.heartbeat_s)
        return None

    async def record_end(self, handle: JobHandle, ended: Ended, patience_s: float) -> EndRecorded:
        duration = ended.report.duration or time.time() - handle.submitted
        total = handle.history.total_duration(duration)
        report = replace(
            ended.report, submitted=handle.submitted, duration=duration, total_duration=total
        )
        ended = replace(ended, report=report)
        handle.history.apply(ended)
        if handle.journal is not None:
            handle.journal.record(ended)
        error = await self.try_to_sync(handle, patience_s)
        is_recorded = error is None or self.lease.note_ending(handle.id, ended)
        return EndRecorded(handle.id, ended, is_recorded)

    async def flush_and_add_paths(self, handle: JobHandle, report: Report) -> Report:
        """Flush the job's log and journal, and return the report with the places of its files."""
        await handle.log.flush()
        if handle.journal is not None:
            with suppress(OSError):  # a store that was full may have room by now
                await handle.journal.flush()
        has_rejects = report.rejected and report.status != "refused"
        return replace(
            report,
            log=self.store.place_of("logs", handle.id) if handle.log.size else None,
            rejects=self.store.place_of("rejects", handle.id) if has_rejects else None,
        )

    def archive(self, handle: JobHandle, report: Report) -> None:
        """Store what is kept of a job that has ended. This blocks, and may be repeated."""
        has_succeeded = report.status == "succeeded"
        if report.rejects:
            self.store.save_rejects(handle.id, rejects_of(handle.job))
        elif handle.job.incarnation and report.status != "refused":  # a resume has mended them
            self.store.files.remove(name_in("rejects", handle.id))
        is_refused_resume = report.status == "refused" and handle.job.is_replanning
        if not is_refused_resume:
            history = history_of(handle.job, handle.history, has_succeeded=has_succeeded)
            self.store.save(report, history)
            if handle.submitted != history.first_submitted:
                self.store.files.append(name_in("resumes", handle.id), b"x")
        if has_succeeded:
            self.store.forget_work(handle.id)
        elif pieces := handle.request.environment.side_contents():
            # A resume needs these very files, and the client has no copy.
            self.store.wheels.keep(pieces, for_s=self.store.resumable_s(handle.id))
        if handle.job.incarnation:
            self.store.files.remove(name_in("faults", handle.id))
        self.lease.unmark(handle.id)

    def entries_of(self, job: str) -> list[Entry]:
        """Return the job's journal, decrypted. This blocks."""
        return [
            env_encryption.decrypt_env(entry, self.key) if isinstance(entry, Submitted) else entry
            for entry in _without_refused_resumes(self._read(job)[0])
        ]

    async def _sync_and_fence(self, journal: Journal) -> None:
        """Make sure that any successor will see all that the journal has now.

        A successor claims its epoch before it reads, and this writes before it looks for one.
        """
        await journal.flush(durable=self.lease.has_successors)
        if self.lease.has_successors:
            await asyncio.to_thread(self.fence)

    async def _recover(self, job: str) -> tuple[JobHandle, JobRecovered] | None:
        """Read a marked job back, and find out all that is known of its end."""
        claim = await asyncio.to_thread(self._claim, job)
        if not claim.entries:  # it was never accepted, or has been archived
            await asyncio.to_thread(self.lease.unmark, job)
            return None
        latest = latest_submitted(claim.entries)
        obstacle = await asyncio.to_thread(self._obstacle, job)
        try:
            claim.entries[claim.entries.index(latest)] = env_encryption.decrypt_env(
                latest, self.key
            )
        except InvalidRequest as refusal:
            obstacle = str(refusal)
        handle = self._handle(claim, latest.at)
        if isinstance(last := claim.entries[-1], Ended):
            has_times = last.report.submitted > 0  # 0.1.0 recorded none, so it is recorded again
            return handle, JobRecovered(handle.job, last, is_recorded=has_times)
        if noted := noted_ending(job):
            report = report_of(handle.job, noted.status, noted.error)
            fault = Fault(noted.fault) if noted.fault else None
            ended = Ended(replace(report, duration=noted.duration), None, fault)
            return handle, JobRecovered(handle.job, ended)
        if self.lease.has_successors:
            handle.workers |= handle.history.note_takeover()
        else:
            handle.history.note(MasterDied(handle.history.last_active))
        is_committed = await asyncio.to_thread(_is_committed, handle)
        return handle, JobRecovered(handle.job, obstacle=obstacle, is_committed=is_committed)

    def _obstacle(self, job: str) -> str | None:
        if not self.lease.has_successors:
            what = "its master" if self.store.slurm_cluster_of(job) else "the local cluster"
            return f"{what} died. `cartwheel resume {job}` continues the job"
        # Without this limit, a job that breaks its master would break each successor too.
        faults = self.store.files.appended_size(name_in("faults", job))
        if faults >= self._policy.crashes_per_task:
            return f"{faults} masters broke down while it ran. Their logs say why"
        return None

    def _read(self, job: str) -> tuple[list[Entry], int]:
        decrypt = functools.partial(env_encryption.decrypt_entries, key=self.key)
        return read_journal(self.store.files, name_in("journals", job), decrypt)

    def _mark_and_claim(self, request: JobRequest) -> _Claim:
        name_in("journals", request.id)  # which refuses a bad id before it names a mark
        self.store.keep_wheels(request.environment.all_wheels())
        try:
            self.lease.mark(request.id)
        except FileExistsError:
            raise InvalidRequest(f"job {request.id} is still running") from None
        if not request.is_resumed:
            return _Claim([])
        try:
            if self.store.is_marked_twice(request.id):
                raise InvalidRequest(f"job {request.id} is still running")
            claim = self._claim(request.id)
            if not claim.entries:
                raise InvalidRequest(f"job {request.id} can no longer be resumed. Submit it anew")
        except InvalidRequest:
            self.lease.unmark(request.id)
            raise
        return claim

    def _claim(self, job: str) -> _Claim:
        """Read the job's journal and, if it has one, claim its next incarnation."""
        files = self.store.files
        entries, incarnation = self._read(job)
        if entries:
            claimant = f"{self.lease.epoch}-{time.time_ns()}"
            # On `local` the earlier master is dead, and a full store must not hide how it ended.
            with nullcontext() if self.lease.has_successors else suppress(OSError):
                claim_incarnation(
                    files, name_in("journals", job), incarnation, len(entries), claimant
                )
            entries = _without_refused_resumes(entries)
            self.store.keep_wheels(latest_submitted(entries).request.environment.all_wheels())
        return _Claim(entries, incarnation, files.appended_size(name_in("logs", job)))

    def _handle(self, claim: _Claim, submitted: float) -> JobHandle:
        job = Job.recovered(claim.entries, claim.incarnation)
        journal = Journal(self.store.files, name_in("journals", job.id), claim.incarnation)
        job_log = JobLog(self.store.files, job.id, claim.log_size)
        history = HistoryRecorder(claim.entries, journal.record)
        return JobHandle(job, submitted, journal, job_log, history)


def latest_submitted(entries: list[Entry]) -> Submitted:
    return [entry for entry in entries if isinstance(entry, Submitted)][-1]


def _is_committed(handle: JobHandle) -> bool:
    with suppress(OSError):
        return handle.output is not None and handle.output.is_committed()
    return False


def _without_refused_resumes(entries: list[Entry]) -> list[Entry]:
    """Drop the entries of each resume that was refused, since that leaves the job as it was."""
    kept: list[Entry] = []
    unplanned_from = 0
    for entry in entries:
        if isinstance(entry, Submitted | Planned):
            unplanned_from = len(kept) if isinstance(entry, Submitted) else 0
        kept.append(entry)
        if unplanned_from and isinstance(entry, Ended) and entry.report.status == "refused":
            del kept[unplanned_from:]
    return kept
