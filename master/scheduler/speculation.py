"""Picks the running tasks that get a backup attempt, because they are slow or stuck."""

import itertools
import statistics
from collections.abc import Iterator

from cartwheel.master.scheduler.placement import may_run
from cartwheel.master.scheduler.state.job import Job, RunningAttempt
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task
from cartwheel.master.scheduler.state.workers import Fleet
from cartwheel.model.limits import Policy

# How many finished tasks tell how long one usually takes
_PEERS = 101


def backup_placements(
    job: Job, fleet: Fleet, now: float, policy: Policy
) -> Iterator[tuple[Task, str]]:
    """Yield each task to back up, with a worker for it. Start each before asking for the next."""
    for stage in list(job.demand.ready):
        usual_s = _usual_seconds(stage)
        for task in list(stage.in_phase[Phase.RUNNING].values()):
            if not (fleet.free and job.may_start_tasks):
                return
            if len(task.live) > 1 or task.backups >= policy.backups_per_task:
                continue
            running = job.running[task.live[0]]
            if running.is_stuck or _is_straggler(running, now, usual_s, policy):
                fitting = [worker for worker in fleet.free if may_run(job, task, worker, fleet)]
                if fitting:  # another worker is better, but any will do
                    yield task, min(fitting, key=running.worker.__eq__)


def _is_straggler(
    running: RunningAttempt, now: float, usual_s: float | None, policy: Policy
) -> bool:
    taken_s = now - running.started
    if usual_s is None or taken_s <= max(policy.straggler_s, policy.straggler_factor * usual_s):
        return False
    done = running.fraction
    return done in (0, 1) or taken_s * (1 - done) / done > usual_s


def _usual_seconds(stage: StageState) -> float | None:
    latest = itertools.islice(reversed(stage.in_phase[Phase.DONE].values()), _PEERS)
    seconds = [task.seconds or task.output.result.metrics.seconds for task in latest if task.output]
    return statistics.median(seconds) if seconds else None
