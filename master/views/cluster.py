"""Describes the workers and their load, as they are now."""

from collections import defaultdict

from cartwheel.master.coordinator import Coordinator
from cartwheel.model.reporting.queries import ClusterStatus, RunningTask, WorkerStatus


def cluster_status(coordinator: Coordinator) -> ClusterStatus:
    scheduler = coordinator.scheduler
    jobs = scheduler.jobs.values()
    tasks = defaultdict(list)
    for job in jobs:
        for attempt, running in job.running.items():
            task = str(job.task_of(attempt))
            tasks[running.worker].append(
                RunningTask(job.id, job.request.name, task, running.fraction)
            )
    needed = {name for job in jobs for name in job.holders()} | tasks.keys()
    workers = []
    for name, worker in sorted(scheduler.fleet.workers.items()):
        connection = coordinator.connections.attached[name]
        status = WorkerStatus(
            name=connection.member.name,
            address=worker.address,
            health=worker.health,
            slots=worker.info.slots,
            busy_slots=worker.info.slots - worker.free_slots,
            pythons=tuple(interpreter.version for interpreter in worker.info.interpreters),
            disk_free=connection.info.disk_free,
            disk_size=connection.info.disk_size,
            tasks=tuple(tasks[name]),
            is_needed=name in needed,
        )
        workers.append(status)
    return ClusterStatus(
        running_jobs=len(jobs),
        queued_jobs=len(scheduler.queue),
        workers=tuple(workers),
        problems=dict(coordinator.connections.problems),
        backlog=sum(job.backlog for job in jobs),
    )
