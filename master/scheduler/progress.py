"""Says how far a job has come, and how long each stage still has to go."""

from dataclasses import replace

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, StageState, Task, Totals
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.reporting.report import ALMOST_DONE, Progress, StageProgress

# The round that only writes a table's chunks is taken to be this much of the work.
_WRITING_SHARE = 0.1


def progress_of(job: Job) -> Progress:
    if job.plan is None:
        is_waiting = job.without_workers_since is not None
        return Progress("waiting for workers" if is_waiting else "planning", ())
    this_round = job.stages[job.plan.first_stage :]
    stages = tuple(_stage_progress(job, stage) for stage in this_round)
    fraction = sum(stage.fraction for stage in stages) / max(len(stages), 1)
    targets = [job.stages[number] for target in job.plan.targets for number in target.stages]
    makes_chunks = any(map(_makes_chunks, targets))
    writes_chunks = any(_makes_chunks(parent) for stage in this_round for parent in stage.parents)
    if writes_chunks:
        fraction = 1 - _WRITING_SHARE * (1 - fraction)
    elif makes_chunks:
        fraction *= 1 - _WRITING_SHARE
    # Between two rounds, the plan is still that of the one which is over.
    is_between_rounds = not job.targets
    round = 1 + len(job.collect_results) - is_between_rounds - writes_chunks
    collects = round > 1 or not (job.plan.is_last or makes_chunks)
    progress = Progress(
        "running", stages, fraction=min(fraction, ALMOST_DONE), round=round if collects else None
    )
    if job.is_committing:
        return replace(progress, phase="committing")
    if job.without_workers_since is not None:
        return replace(progress, phase="waiting for workers")
    return replace(progress, phase="planning") if is_between_rounds else progress


def fraction_made(job: Job, stage: StageState) -> float:
    """Return how much of the stage's work has been done, whether or not its outputs are kept."""
    made = Totals()
    reports: list[tuple[Task, TaskProgress]] = []
    for task in stage.tasks:
        if task.output is not None:
            made.add(task, 1)
        elif task.latest is not None:
            reports.append((task, task.latest.progress))
    has_ended_early = stage.spec.may_end_early and stage not in job.demand.wanted
    if _has_begun(stage) and (has_ended_early or all(task.output for task in stage.tasks)):
        return 1
    return _fraction(stage, made, reports)


def _makes_chunks(stage: StageState) -> bool:
    return stage.spec.output_kind == "chunks"


def _has_begun(stage: StageState) -> bool:
    return bool(stage.tasks) and stage.tasks[0].output is not None


def _fraction(stage: StageState, done: Totals, reports: list[tuple[Task, TaskProgress]]) -> float:
    """Measure an unfinished stage. A reduce goes by values, since one task may have most."""
    if stage.values_in:
        values = (p.records + p.in_hand * p.is_staging for _, p in reports)
        fraction = (done.values + sum(values)) / stage.values_in
    else:
        fraction = done.share + sum(task.share * progress.fraction for task, progress in reports)
    return min(max(fraction, 0), ALMOST_DONE)


def _stage_progress(job: Job, stage: StageState) -> StageProgress:
    name = stage.spec.name
    tasks = len(stage.tasks)
    if not (tasks and stage in job.demand.wanted):
        is_over = _has_begun(stage)  # or a `collect` has yet to find that it needs the stage
        done = tasks if is_over else 0
        return StageProgress(stage.number, name, tasks, done, float(is_over), stage.done.records)
    reports = [
        (task, max((job.running[a].progress for a in task.live), key=lambda p: p.fraction))
        for task in stage.in_phase[Phase.RUNNING].values()
    ]
    return StageProgress(
        stage.number,
        name,
        tasks,
        done=len(stage.in_phase[Phase.DONE]),
        fraction=_fraction(stage, stage.done, reports),
        records=stage.done.records + sum(progress.records for _, progress in reports),
        seconds_left=_seconds_left(stage, reports),
    )


def _seconds_left(stage: StageState, reports: list[tuple[Task, TaskProgress]]) -> float | None:
    done = stage.done
    values_left = stage.values_in - done.values - sum(progress.records for _, progress in reports)
    # Nothing tells how long one large key will take, unless it is being worked through.
    if any(p.in_hand == p.hottest_values > max(values_left / 2, 1) for _, p in reports):
        return None
    share = done.share + sum(task.share * progress.fraction for task, progress in reports)
    if not reports or share <= 0:
        return None
    # Until it reports, a task is expected to take as long as the others.
    working = [(task, progress) for task, progress in reports if progress.working_s]
    idle_share = max(1 - done.share - sum(task.share for task, _ in working), 0)
    seconds = done.seconds + sum(progress.working_s for _, progress in working)
    left_s = sum(progress.left_s for _, progress in working) + idle_share * seconds / share
    indivisible_s = (progress.left_s for _, progress in working if not progress.pieces)
    return max([left_s / len(reports), *indivisible_s])
