"""Answers questions about jobs, running and past."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from cartwheel.master.coordinator import Coordinator
from cartwheel.master.persistence.job_history import history_of
from cartwheel.master.persistence.job_store import JobStore
from cartwheel.master.persistence.store import name_in, time_of
from cartwheel.master.scheduler.assignments import work_to_replay
from cartwheel.master.scheduler.report import report_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.views.other_masters import line_of_another, view_of_another
from cartwheel.model.errors import InvalidRequest, NoSuchJob
from cartwheel.model.execution.tasks import Assignment, PlanTask
from cartwheel.model.journal import Ended, Submitted
from cartwheel.model.limits import LIMITS, MiB
from cartwheel.model.reporting.job_line import JobLine
from cartwheel.model.reporting.queries import FailedTask, JobDetails, JobList, JobSearch, JobView
from cartwheel.model.reporting.report import Status

# A driver's collect results go to the client in one message, as base64.
_REPLAYED_BYTES = LIMITS.message_bytes * 5 // 8


def _no_such_job(job: str) -> NoSuchJob:
    return NoSuchJob(f"this cluster has no job {job}. `cartwheel jobs` lists them")


def own_jobs(coordinator: Coordinator) -> dict[str, JobLine]:
    """Return a line for each job that this master has in memory, but for those only checked."""
    lines = {}
    for job, handle in coordinator.jobs.items():
        if handle.journal is not None:
            report = handle.report
            status = report.status if report else _status_of(coordinator, job)
            duration = report.time_under_way if report else handle.history.time_so_far()
            progress = coordinator.progress(job)
            lines[job] = JobLine(
                job, handle.request.name, status, handle.submitted, duration, progress
            )
    return lines


def live_view(coordinator: Coordinator, job: str) -> JobView | None:
    """Return the view of a job that this master has in memory."""
    if (handle := coordinator.jobs.get(job)) is None:
        return None
    if report := handle.report:
        history = history_of(handle.job, handle.history, has_succeeded=report.status == "succeeded")
        return JobView(replace(report, duration=report.time_under_way), history)
    history = history_of(handle.job, handle.history)
    report = report_of(handle.job, _status_of(coordinator, job), None)
    report = replace(report, submitted=handle.submitted, duration=handle.history.time_so_far())
    return JobView(report, history, coordinator.progress(job))


def _matcher(search: JobSearch) -> Callable[[JobLine], bool]:
    text = search.text
    for period in search.periods:
        text = text.replace(period.phrase, " ", 1)
    words = text.casefold().split()

    def matches(line: JobLine) -> bool:
        about = f"{line.job_id} {line.name} {line.status}".casefold()
        return all(word in about for word in words) and all(
            period.start <= line.submitted < period.end or period.phrase.casefold() in about
            for period in search.periods
        )

    return matches


def _status_of(coordinator: Coordinator, job: str) -> Status:
    return "queued" if job in coordinator.scheduler.queue else "running"


def _start_of(line: JobLine) -> float:
    # A job that cannot be read has no time, and must not bring every resumed job ahead of its turn.
    return line.submitted or math.inf


def _latest_first(lines: Iterable[JobLine]) -> list[JobLine]:
    return sorted(lines, key=lambda line: (line.submitted, line.job_id), reverse=True)


class JobQueries:
    """Answers from the store. These methods block."""

    def __init__(self, job_store: JobStore) -> None:
        self._job_store = job_store
        self._store = job_store.store
        # The lines of jobs that have ended, each with the size and number of its report
        self._lines: dict[str, tuple[tuple[int, int], JobLine]] = {}

    def search(self, search: JobSearch, own: dict[str, JobLine]) -> JobList:
        """Return a page of jobs, those under way first. `own` are this master's."""
        lines = filter(_matcher(search), self._all_lines(own))
        page = tuple(itertools.islice(lines, search.skip, search.skip + search.limit + 1))
        return JobList(page[: search.limit], has_more=len(page) > search.limit)

    def details(self, job: str) -> JobDetails:
        requests = [e.request for e in self._job_store.entries_of(job) if isinstance(e, Submitted)]
        report = None if job in self._store.jobs_under_way() else self._store.report_of(job)
        if report is None and not requests:
            raise _no_such_job(job)
        return JobDetails(
            requests[-1] if requests else None, report, self._store.slurm_cluster_of(job)
        )

    def check_cancellable(self, job: str) -> None:
        """Refuse to cancel a job that is unknown, or that the other kind of master has."""
        self._check_known(job)
        marks = "local" if self._job_store.lease.has_successors else "active"
        if job in self._store.files.sizes(marks):
            raise InvalidRequest(f"job {job} belongs to another cluster. Cancel it there")

    def _check_known(self, job: str) -> None:
        if job not in self._store.jobs_under_way() and self._store.report_of(job) is None:
            raise _no_such_job(job)

    def rejects(self, job: str) -> bytes:
        try:
            return self._store.files.read(name_in("rejects", job))
        except FileNotFoundError:
            self._check_known(job)
            raise InvalidRequest(f"job {job} has no file of bad records") from None

    def failed_task(self, job_id: str) -> FailedTask:
        entries = self._job_store.entries_of(job_id)
        ended = entries[-1] if entries else None
        if not (isinstance(ended, Ended) and ended.culprit):
            report = self.details(job_id).report
            if report and report.status == "failed" and not entries:
                raise InvalidRequest(
                    f"job {job_id} has no failed task to replay any more. One is kept for as long "
                    "as its job can be resumed"
                )
            state = "is still running" if report is None else report.status
            raise InvalidRequest(f"job {job_id} {state}, and has no failed task to replay")
        job = Job.recovered(entries, 0)
        self._store.keep_wheels(job.request.environment.all_wheels())
        work = work_to_replay(job, ended.culprit)
        results = work.collect_results if isinstance(work, PlanTask) else ()
        if sum(len(rows) for result in results for rows in result) > _REPLAYED_BYTES:
            raise InvalidRequest(
                f"the flow collected over {_REPLAYED_BYTES // MiB} MiB before it failed, which is "
                "too much to replay. Resume it, or debug it with `--cluster inline`"
            )
        return FailedTask(job.request, Assignment(0, ended.culprit, job.request.environment, work))

    def view(self, job: str) -> JobView:
        """Return the view of a job that has ended, or that another master has."""
        if job in self._store.jobs_under_way() and (entries := self._job_store.entries_of(job)):
            return view_of_another(entries, self._store)
        if (report := self._store.report_of(job)) is None:
            self._job_store.entries_of(job)  # raises the reason, if its journal cannot be read
            raise _no_such_job(job)
        history = self._store.history_of(job)
        until = self._store.resumable_until(report)
        return JobView(
            replace(report, duration=report.time_under_way),
            history,
            resumable_until=until,
            resume_cluster=self._store.slurm_cluster_of(job) if until else "",
            can_replay=until is not None and history.has_failed_task,
        )

    def log_from(self, job: str, start: int, last: int) -> tuple[bytes, bool]:
        """Return the log from `start`, or at most its `last` bytes, and whether it has ended."""
        if last:
            start = max(start, self._store.files.appended_size(name_in("logs", job)) - last)
        is_over = job not in self._store.jobs_under_way()
        if is_over and self._store.report_of(job) is None:
            raise _no_such_job(job)
        return self._store.files.read_appended(name_in("logs", job), start), is_over

    def _all_lines(self, own: dict[str, JobLine]) -> Iterator[JobLine]:
        under_way = self._store.jobs_under_way() | own.keys()
        found = (own.get(job) or self._line_of_another(job) for job in under_way)
        yield from _latest_first(filter(None, found))
        resumes = self._store.files.sizes("resumes")
        reports = self._store.files.sizes("reports").items()
        sizes = {name.removesuffix(".json"): size for name, size in reports}

        def line_of(job: str) -> JobLine:
            version = sizes[job], resumes.get(job, 0)
            if self._lines.get(job, (None,))[0] != version:
                self._lines[job] = version, self._line_of_ended(job)
            return self._lines[job][1]

        # Ids sort by time, so of the jobs that were never resumed, only a page's worth is read.
        resumed = _latest_first(map(line_of, (resumes.keys() & sizes.keys()) - under_way))
        others = (job for job in reversed(sizes) if job not in under_way and job not in resumes)
        yield from heapq.merge(map(line_of, others), resumed, key=_start_of, reverse=True)

    def _line_of_another(self, job: str) -> JobLine | None:
        """Return the line of a job that another master has, once it has a journal."""
        try:
            entries = self._job_store.entries_of(job)
        except InvalidRequest as refusal:
            return JobLine(job, f"({refusal})", "refused", 0, 0)
        return line_of_another(job, entries) if entries else None

    def _line_of_ended(self, job: str) -> JobLine:
        try:
            report = self._store.report_of(job)
        except InvalidRequest as refusal:
            return JobLine(job, f"({refusal})", "refused", 0, 0)
        if report is None:
            return JobLine(job, "", "refused", time_of(job), 0)
        return JobLine(job, report.name, report.status, report.submitted, report.time_under_way)
