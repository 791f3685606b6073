"""Describes the workers and their load, as they are now."""

from collections import Counter, defaultdict

from cartwheel.master.coordinator import Coordinator
from cartwheel.master.scheduler.division import backlog_of
from cartwheel.master.scheduler.placement import planned_needs
from cartwheel.master.scheduler.state.workers import Room
from cartwheel.model.reporting.queries import Backlog, ClusterStatus, RunningTask, WorkerStatus
from cartwheel.model.reporting.report import ALMOST_DONE


def cluster_status(coordinator: Coordinator) -> ClusterStatus:
    scheduler = coordinator.scheduler
    jobs = scheduler.jobs.values()
    tasks = defaultdict(list)
    for job in jobs:
        for attempt, running in job.running.items():
            task = str(job.task_of(attempt))
            fraction = min(running.progress.fraction, ALMOST_DONE)
            tasks[running.worker].append(RunningTask(job.id, job.request.name, task, fraction))
    needed = {name for job in jobs for name in job.holders()} | tasks.keys()
    # Of any other job, the master cannot tell now which runs are needed.
    accounted_for = {job.id for job in jobs if not job.awaited_workers}
    workers = []
    for name, worker in sorted(scheduler.fleet.workers.items()):
        connection = coordinator.connections.attached[name]
        whole = Room.of(worker.info)
        status = WorkerStatus(
            name=connection.member.name,
            address=worker.address,
            health=worker.health,
            slots=worker.info.slots,
            busy_slots=worker.info.slots - worker.room.slots,
            pythons=tuple(interpreter.version for interpreter in worker.info.interpreters),
            disk_free=connection.info.disk_free,
            disk_size=connection.info.disk_size,
            tasks=tuple(tasks[name]),
            is_needed=name in needed,
            gpus=worker.info.gpus,
            memory=worker.info.memory,
            gpu_share=worker.info.gpu_share,
            reserved_gpus=(sum(whole.gpus.values()) - sum(worker.room.gpus.values())) / 1000,
            reserved_memory=whole.memory - worker.room.memory,
            keeps_work=not accounted_for.issuperset(connection.info.worked_for),
        )
        workers.append(status)
    backlog = sum(map(backlog_of, jobs), Counter())
    return ClusterStatus(
        running_jobs=len(jobs),
        queued_jobs=len(scheduler.queue),
        workers=tuple(workers),
        problems=coordinator.connections.problems_of_the_living(),
        backlog_by_needs=tuple(Backlog(*pair) for pair in backlog.items()),
        planned_needs=tuple({needs for job in jobs for needs in planned_needs(job)}),
        lost_workers=coordinator.connections.departures.lost(),
    )
