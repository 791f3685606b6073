"""Which of a job's tasks goes to which free worker, and which deserve a backup."""

import itertools
import statistics
from collections.abc import Iterator

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.master.scheduler.state.workers import Fleet
from cartwheel.model.limits import Policy

# How far down a stage's queue to look for a task that a free worker may take
_LOOK_AHEAD = 16
# How many finished tasks tell how long one usually takes
_PEERS = 101


def next_placement(job: Job, fleet: Fleet) -> tuple[Task, str] | None:
    for stage in job.ready_stages():
        if job.has_invisible_inputs and stage.spec.input_kind == "splits":
            for worker in fleet.free:
                if (task := _nearby_task(job, stage, worker)) and _may_run(
                    job, task, worker, fleet
                ):
                    return task, worker
        for task in itertools.islice(stage.in_phase[Phase.IDLE].values(), _LOOK_AHEAD):
            for worker in fleet.free:
                if _may_run(job, task, worker, fleet):
                    return task, worker
    return None


def backup_placements(
    job: Job, fleet: Fleet, now: float, policy: Policy
) -> Iterator[tuple[Task, str]]:
    """Start each before asking for the next. Another worker is better, but any will do."""
    for stage in list(job.ready_stages()):
        usual_s = _usual_seconds(stage)
        for task in list(stage.in_phase[Phase.RUNNING].values()):
            if not (fleet.free and job.may_start_tasks):
                return
            running = job.running[task.live[0]]
            taken_s, done = now - running.started, running.fraction
            is_slow = usual_s is not None and (
                taken_s > max(policy.straggler_s, policy.straggler_factor * usual_s)
                and (done in (0, 1) or taken_s * (1 - done) / done > usual_s)
            )
            may_have_one = len(task.live) == 1 and task.backups < policy.backups_per_task
            if may_have_one and (is_slow or running.is_stuck):
                fitting = [worker for worker in fleet.free if _may_run(job, task, worker, fleet)]
                if fitting:
                    yield task, min(fitting, key=running.worker.__eq__)


def what_workers_lack(job: Job, fleet: Fleet) -> str | None:
    """Why the job cannot go on, to follow "no worker"."""
    staying = [name for name in job.workers if not fleet.workers[name].is_draining]
    if job.running:
        return None
    if not staying:
        return f"with its Python {job.request.environment.python} and platform"
    for stage in job.ready_stages() if job.has_invisible_inputs else ():
        for task in itertools.islice(stage.in_phase[Phase.IDLE].values(), 1):
            if not any(can_read(job, task, worker) for worker in staying):
                return f"that sees its input{task.reading} as it was submitted"
    return None


def can_read(job: Job, task: Task, worker: str) -> bool:
    if (not_visible := job.not_visible.get(worker)) is None:
        return False
    return not not_visible or all(
        f.upload_at is not None for f in task.files() if f.path in not_visible
    )


def has_untried_worker(job: Job, task: Task, fleet: Fleet) -> bool:
    others = (w for w in job.workers if w not in task.failed_on and w not in fleet.off_duty)
    return any(task is job.driver or can_read(job, task, worker) for worker in others)


def _may_run(job: Job, task: Task, worker: str, fleet: Fleet) -> bool:
    """A task waits for a worker that has not failed it: a broken one is always free first."""
    is_welcome = worker not in task.failed_on or not has_untried_worker(job, task, fleet)
    return is_welcome and can_read(job, task, worker)


def _nearby_task(job: Job, stage: StageState, worker: str) -> Task | None:
    """An idle task whose whole split is on the worker's disk."""
    if (not_visible := job.not_visible.get(worker)) is None:
        return None
    if not_visible not in stage.nearby:
        stage.nearby[not_visible] = [
            task
            for task in reversed(stage.in_phase[Phase.IDLE].values())
            if not any(file.path in not_visible for file in task.files())
        ]
    tasks = stage.nearby[not_visible]
    while tasks and tasks[-1].phase is not Phase.IDLE:
        tasks.pop()
    return tasks[-1] if tasks else None


def _usual_seconds(stage: StageState) -> float | None:
    latest = itertools.islice(reversed(stage.in_phase[Phase.DONE].values()), _PEERS)
    timed = [(task.seconds, task.output.result.metrics) for task in latest if task.output]
    return statistics.median(s or f.ended - f.started for s, f in timed) if timed else None
