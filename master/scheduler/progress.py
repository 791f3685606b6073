"""Says how far a running job has come, and how long each stage still has to go."""

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, StageState
from cartwheel.model.reporting.report import Progress, StageProgress


def progress_of(job: Job) -> Progress:
    wanted = set(job.demand.wanted)
    this_round = job.stages[job.plan.first_stage :] if job.plan else []
    stages = tuple(_stage_progress(job, stage, stage in wanted) for stage in this_round)
    if job.is_committing:
        return Progress("committing", stages)
    if job.without_workers_since is not None:
        return Progress("waiting for workers", stages)
    return Progress("running" if stages else "planning", stages)


def _stage_progress(job: Job, stage: StageState, is_wanted: bool) -> StageProgress:
    name = stage.spec.name
    tasks = len(stage.tasks)
    if not (is_wanted and tasks):
        return StageProgress(name, tasks, tasks, float(tasks > 0), stage.done.records)
    share, records, seconds = stage.done.share, stage.done.records, stage.done.seconds
    idle_share = 1 - share
    left_s = 0.0
    running = stage.in_phase[Phase.RUNNING].values()
    for task in running:
        reports = (job.running[attempt].progress for attempt in task.live)
        progress = max(reports, key=lambda progress: progress.fraction)
        share += task.share * progress.fraction
        records += progress.records
        seconds += progress.working_s
        # Until it reports, a task is expected to take as long as the others.
        if progress.working_s:
            idle_share -= task.share
            left_s += progress.left_s
    seconds_left = None
    if running and share > 0:
        seconds_left = (left_s + max(idle_share, 0) * seconds / share) / len(running)
    done = len(stage.in_phase[Phase.DONE])
    return StageProgress(name, tasks, done, min(max(share, 0), 1), records, seconds_left)
