"""Picks the running tasks that get a backup attempt, because they stand still."""

from collections.abc import Iterator

from cartwheel.master.scheduler.placement import could_start, has_turn
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, Task
from cartwheel.master.scheduler.state.workers import Fleet
from cartwheel.model.limits import Policy


def backup_placements(
    job: Job, fleet: Fleet, now: float, policy: Policy
) -> Iterator[tuple[Task, str]]:
    """Yield each task to back up, with a worker for it. Start each before asking for the next."""
    for stage in [stage for stage in job.demand.ready if stage.spec.allows_backups]:
        patience_s = max(policy.stuck_s, policy.stuck_factor * stage.longest_pause_s)
        for task in list(stage.in_phase[Phase.RUNNING].values()):
            if not (fleet.free and job.may_start_tasks and has_turn(job, stage)):
                break
            if len(task.live) > 1 or task.backups >= policy.backups_per_task:
                continue
            running = job.running[task.live[0]]
            if now - running.moved_at >= patience_s and not running.takes_kept_work:
                # Any worker will do, since the ones that have not failed it may all be stuck.
                fitting = [
                    name for name in fleet.free if could_start(job, task, fleet.workers[name])
                ]
                if fitting:
                    yield task, min(fitting, key=(*task.failed_on, running.worker).count)
