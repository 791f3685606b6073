"""Tells from its journal how a job stands that is marked by another master of this store."""

from dataclasses import replace

from cartwheel.master.persistence.history_recorder import HistoryRecorder
from cartwheel.master.persistence.job_history import history_of
from cartwheel.master.persistence.job_store import latest_submitted
from cartwheel.master.persistence.lease import abandoned_jobs, noted_ending, other_host_of
from cartwheel.master.persistence.store import Store
from cartwheel.master.scheduler.report import report_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.faults import Fault
from cartwheel.model.journal import CommitBegun, Ended, Entry
from cartwheel.model.reporting.job_events import MasterDied
from cartwheel.model.reporting.job_line import JobLine
from cartwheel.model.reporting.queries import JobView


def line_of_another(job: str, entries: list[Entry]) -> JobLine:
    latest = latest_submitted(entries)
    name, at = latest.request.name, latest.at
    if isinstance(ended := entries[-1], Ended):  # its report is not stored yet
        return JobLine(job, name, ended.report.status, at, ended.report.time_under_way)
    if noted := noted_ending(job):
        return JobLine(job, name, noted.status, at, noted.duration)
    recorded, has_died = _replayed(job, entries)
    return JobLine(job, name, "failed" if has_died else "running", at, recorded.time_so_far())


def view_of_another(entries: list[Entry], store: Store) -> JobView:
    job = Job.recovered(entries, 0)
    recorded, has_died = _replayed(job.id, entries)
    report = report_of(job, "running", None)
    report = replace(report, submitted=recorded.submitted, duration=recorded.time_so_far())
    history = history_of(job, recorded)
    if not has_died:
        place = f"it is running on {other_host_of(job.id) or 'another cluster'}"
        return JobView(replace(report, warnings=(place, *report.warnings)), history)
    return JobView(
        replace(report, status="failed", error="its master died"),
        replace(history, fault=Fault("cluster")),
        resumable_until=recorded.last_active + store.resumable_s(job.id),
        resume_cluster=store.slurm_cluster_of(job.id) or "local",
    )


def _replayed(job: str, entries: list[Entry]) -> tuple[HistoryRecorder, bool]:
    """Return the job's history, and whether it has surely died with a `local` master.

    Only the next `local` master records that, and a standing cluster may never see one start.
    """
    recorded = HistoryRecorder(entries)
    may_have_ended = (
        isinstance(entries[-1], Ended)
        or noted_ending(job) is not None
        or any(isinstance(entry, CommitBegun) for entry in entries)
    )
    has_died = not may_have_ended and job in abandoned_jobs()
    if has_died:
        recorded.apply(MasterDied(recorded.last_active))
    return recorded, has_died
