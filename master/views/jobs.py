"""Answers questions about jobs, running and past. These methods block."""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress

from cartwheel.master.persistence.job_store import JobStore
from cartwheel.master.persistence.lease import noted_ending
from cartwheel.master.persistence.store import name_in, time_of
from cartwheel.master.scheduler.assignments import work_to_replay
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.tasks import Assignment, PlanTask
from cartwheel.model.journal import Ended, Submitted
from cartwheel.model.limits import LIMITS, MiB
from cartwheel.model.reporting.queries import (
    FailedTask,
    JobDetails,
    JobLine,
    JobList,
    JobSearch,
    JobView,
)

# It goes in one message, as text.
_REPLAYED_BYTES = LIMITS.message_bytes * 5 // 8


def no_such_job(job: str) -> InvalidRequest:
    return InvalidRequest(f"this cluster has no job {job}. `cartwheel jobs` lists them")


class JobQueries:
    def __init__(self, ledger: JobStore) -> None:
        self._ledger, self._store = ledger, ledger.store
        # With the size of the report that each was read from
        self._lines: dict[str, tuple[int, JobLine]] = {}

    def search(self, search: JobSearch, own: dict[str, JobLine]) -> JobList:
        """`own` are this master's jobs. Those under way come first."""
        text = search.text.casefold()
        lines = (
            line
            for line in self._all_lines(own)
            if text in f"{line.job_id} {line.name} {line.status}".casefold()
        )
        page = tuple(itertools.islice(lines, search.skip, search.skip + search.limit + 1))
        return JobList(page[: search.limit], has_more=len(page) > search.limit)

    def details(self, job: str) -> JobDetails:
        requests = [e.request for e in self._ledger.entries_of(job) if isinstance(e, Submitted)]
        report = None if job in self._under_way() else self._store.report_of(job)
        if report is None and not requests:
            raise no_such_job(job)
        return JobDetails(requests[-1] if requests else None, report)

    def failed_task(self, job_id: str) -> FailedTask:
        entries = self._ledger.entries_of(job_id)
        if not (entries and isinstance(ended := entries[-1], Ended) and ended.culprit):
            report = self.details(job_id).report
            state = "is still running" if report is None else report.status
            raise InvalidRequest(
                f"job {job_id} {state}, and has no failed task to replay. One is kept for a day"
            )
        job = Job.recovered(entries, 0)
        self._store.keep_wheels(job.request.environment.all_wheels())
        work = work_to_replay(job, ended.culprit)
        answers = work.answers if isinstance(work, PlanTask) else ()
        if sum(len(rows) for answer in answers for rows in answer) > _REPLAYED_BYTES:
            raise InvalidRequest(
                f"the flow collected over {_REPLAYED_BYTES // MiB} MiB before it failed, which is "
                "too much to replay. Resume it, or debug it with `--cluster inline`"
            )
        return FailedTask(job.request, Assignment(0, ended.culprit, job.request.environment, work))

    def view(self, job: str) -> JobView:
        """Of one that has ended."""
        if (report := self._store.report_of(job)) is None or job in self._under_way():
            self._ledger.entries_of(job)  # which says why, if it is one that cannot be read
            raise (
                InvalidRequest(f"job {job} is running on another cluster")
                if job in self._under_way()
                else no_such_job(job)
            )
        return JobView(report, self._store.history_of(job))

    def log_from(self, job: str, start: int, last: int) -> tuple[bytes, bool]:
        """With whether there will be no more."""
        if last:
            start = max(start, self._store.files.appended_size(name_in("logs", job)) - last)
        is_over = job not in self._under_way()
        if is_over and self._store.report_of(job) is None:
            raise no_such_job(job)
        return self._store.files.read_appended(name_in("logs", job), start), is_over

    def _under_way(self) -> set[str]:
        return {*self._store.files.sizes("active"), *self._store.files.sizes("local")}

    def _all_lines(self, own: dict[str, JobLine]) -> Iterator[JobLine]:
        under_way = self._under_way() | own.keys()
        for job in sorted(under_way, reverse=True):
            with suppress(StopIteration):
                yield own.get(job) or self._line_of_another(job)
        for name, size in reversed(self._store.files.sizes("reports").items()):
            if (job := name.removesuffix(".json")) not in under_way:
                if self._lines.get(job, (None,))[0] != size:
                    self._lines[job] = size, self._line_of_ended(job)
                yield self._lines[job][1]

    def _line_of_another(self, job: str) -> JobLine:
        try:
            entries = self._ledger.entries_of(job)
        except InvalidRequest as refusal:
            return JobLine(job, f"({refusal})", "refused", 0, 0)
        latest = next(entry for entry in reversed(entries) if isinstance(entry, Submitted))
        name, at = latest.request.name, latest.at
        if isinstance(ended := entries[-1], Ended):  # its report is not stored yet
            return JobLine(job, name, ended.report.status, at, ended.report.duration)
        if noted := noted_ending(job):
            return JobLine(job, name, noted.status, at, noted.duration)
        return JobLine(job, name, "running", at, time.time() - at)

    def _line_of_ended(self, job: str) -> JobLine:
        try:
            report = self._store.report_of(job)
        except InvalidRequest as refusal:
            return JobLine(job, f"({refusal})", "refused", 0, 0)
        if report is None:
            return JobLine(job, "", "refused", time_of(job), 0)
        return JobLine(job, report.name, report.status, report.submitted, report.duration)
