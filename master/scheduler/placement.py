"""Picks the worker for a job's driver, and the next task for a free slot."""

import itertools

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.master.scheduler.state.workers import Fleet, Worker
from cartwheel.model.job.inputs import Unreachable, locate

# How far down a stage's queue to look for a task that a free worker may take
_LOOK_AHEAD = 16


def driver_placement(job: Job, fleet: Fleet) -> Worker | None:
    """Prefer a worker where the driver has not failed, and then the one where it is paused."""

    def merit(worker: Worker) -> tuple[bool, bool, int]:
        name = worker.name
        return name not in job.driver.failed_on, name == job.driver_worker, worker.free_slots

    workers = (fleet.workers[name] for name in job.workers if name not in fleet.unschedulable)
    return max(workers, key=merit, default=None)


def next_placement(job: Job, fleet: Fleet) -> tuple[Task, str] | None:
    for stage in job.demand.ready:
        if job.has_invisible_inputs and stage.spec.input_kind == "splits":
            for worker in fleet.free:
                task = _local_task(job, stage, worker)
                if task and may_run(job, task, worker, fleet):
                    return task, worker
        for task in itertools.islice(stage.in_phase[Phase.IDLE].values(), _LOOK_AHEAD):
            for worker in fleet.free:
                if may_run(job, task, worker, fleet):
                    return task, worker
    return None


def may_run(job: Job, task: Task, worker: str, fleet: Fleet) -> bool:
    """Return whether the worker may take the task.

    A task waits for a worker that has not failed it, since a broken worker is always free first.
    """
    is_welcome = worker not in task.failed_on or not has_untried_worker(job, task, fleet)
    return is_welcome and _can_read(job, task, worker)


def has_untried_worker(job: Job, task: Task, fleet: Fleet) -> bool:
    others = (w for w in job.workers if w not in task.failed_on and w not in fleet.unschedulable)
    return any(task is job.driver or _can_read(job, task, worker) for worker in others)


def what_workers_lack(job: Job, fleet: Fleet) -> str | None:
    """Return why the job cannot go on, if it cannot, in words that follow "no worker"."""
    if job.running:
        return None
    staying = [name for name in job.workers if not fleet.workers[name].is_draining]
    if not staying:
        return f"with its Python {job.request.environment.python} and platform"
    for stage in job.demand.ready if job.has_invisible_inputs else ():
        task = next(iter(stage.in_phase[Phase.IDLE].values()), None)
        if task and not any(_can_read(job, task, worker) for worker in staying):
            return f"that sees its input{task.input_note} as it was submitted"
    return None


def _can_read(job: Job, task: Task, worker: str) -> bool:
    if (not_visible := job.not_visible.get(worker)) is None:
        return False
    return not not_visible or not any(
        isinstance(locate(file, not_visible), Unreachable) for file in task.files()
    )


def _local_task(job: Job, stage: StageState, worker: str) -> Task | None:
    """Return an idle task whose whole split is on the worker's disk."""
    if (not_visible := job.not_visible.get(worker)) is None:
        return None
    if not_visible not in stage.local_tasks:
        stage.local_tasks[not_visible] = [
            task
            for task in reversed(stage.in_phase[Phase.IDLE].values())
            if not any(file.path in not_visible for file in task.files())
        ]
    tasks = stage.local_tasks[not_visible]
    while tasks and tasks[-1].phase is not Phase.IDLE:
        tasks.pop()
    return tasks[-1] if tasks else None
