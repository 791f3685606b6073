"""The cluster as it is now: for people, and as metrics."""

import time
from collections import defaultdict
from dataclasses import replace

from cartwheel.master.coordinator import Coordinator
from cartwheel.master.scheduler.report import report_of
from cartwheel.master.views.metrics import metrics_of as metrics_of
from cartwheel.model.reporting.queries import (
    ClusterStatus,
    JobLine,
    JobView,
    RunningTask,
    WorkerStatus,
)
from cartwheel.model.reporting.report import Status


def cluster_status(coordinator: Coordinator) -> ClusterStatus:
    scheduler, links = coordinator.scheduler, coordinator.connections
    tasks = defaultdict(list)
    for job in scheduler.jobs.values():
        for attempt, running in job.running.items():
            task = RunningTask(
                job.id, job.request.name, str(job.task_of(attempt)), running.fraction
            )
            tasks[running.worker].append(task)
    needed = {name for job in scheduler.jobs.values() for name in job.holders()} | tasks.keys()
    workers = [
        WorkerStatus(
            name=name.partition("@")[0],
            address=worker.address,
            health=worker.health,
            slots=worker.info.slots,
            busy_slots=worker.info.slots - worker.free_slots,
            pythons=tuple(interpreter.version for interpreter in worker.info.interpreters),
            disk_free=links.attached[name].info.disk_free,
            disk_size=links.attached[name].info.disk_size,
            tasks=tuple(tasks[name]),
            is_needed=name in needed,
        )
        for name, worker in sorted(scheduler.fleet.workers.items())
    ]
    return ClusterStatus(
        len(scheduler.jobs),
        len(scheduler.queue),
        tuple(workers),
        dict(links.problems),
        sum(job.backlog for job in scheduler.jobs.values()),
    )


def own_lines(coordinator: Coordinator) -> dict[str, JobLine]:
    lines = {}
    for job, submission in coordinator.jobs.items():
        if submission.journal is not None:
            name, at = submission.request.name, submission.submitted
            status: Status = "queued" if job in coordinator.scheduler.queue else "running"
            duration = time.time() - at
            if submission.report:
                status, duration = submission.report.status, submission.report.duration
            lines[job] = JobLine(job, name, status, at, duration, coordinator.progress(job))
    return lines


def live_view(coordinator: Coordinator, job_id: str) -> JobView | None:
    if (submission := coordinator.jobs.get(job_id)) is None:
        return None
    if report := submission.report:
        has_succeeded = report.status == "succeeded"
        return JobView(
            report, submission.timeline.history_of(submission.job, has_succeeded=has_succeeded)
        )
    status: Status = "queued" if job_id in coordinator.scheduler.queue else "running"
    at = submission.submitted
    report = replace(
        report_of(submission.job, status, None), submitted=at, duration=time.time() - at
    )
    return JobView(
        report, submission.timeline.history_of(submission.job), coordinator.progress(job_id)
    )
