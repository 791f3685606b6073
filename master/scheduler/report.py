"""A job's state, as its client is told it."""

from collections import Counter, defaultdict
from fractions import Fraction

from cartwheel.master.scheduler import stats
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import Phase, StageState
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.report import Progress, Report, StageProgress, Status

_MOST_WARNINGS = 10


def progress_of(job: Job) -> Progress:
    wanted = set(job.wanted_stages())
    this_round = job.stages[job.plan.first_stage :] if job.plan else []
    stages = tuple(_stage_progress(job, stage, stage in wanted) for stage in this_round)
    if job.is_committing:
        return Progress("committing", stages)
    if job.without_workers_since is not None:
        return Progress("waiting for workers", stages)
    return Progress("running" if stages else "planning", stages)


def _stage_progress(job: Job, stage: StageState, is_wanted: bool) -> StageProgress:
    tasks = len(stage.tasks)
    done = len(stage.in_phase[Phase.DONE]) if is_wanted else tasks
    running = stage.in_phase[Phase.RUNNING].values()
    under_way = sum(max(job.running[attempt].fraction for attempt in task.live) for task in running)
    return StageProgress(stage.spec.name, tasks, done, (done + under_way) / max(tasks, 1))


def report_of(job: Job, status: Status, error: str | None) -> Report:
    destination, targets = job.request.destination, job.plan.targets if job.plan else ()
    secrets = Secrets(job.request.environment.env.values())
    warnings = (*job.redone, stats.left_files_warning(job), *map(stats.join_warning, job.stages))
    return Report(
        job_id=job.id,
        name=job.request.name,
        status=status,
        duration=0,
        output=secrets.hide_in_urls(destination.path)
        if destination and status == "succeeded"
        else None,
        counters=_counters(job),
        error=error and secrets.hide(error),
        stages=tuple(
            stats.of_stage(job, stage, secrets) for stage in job.stages if status != "checked"
        ),
        outputs=tuple(stats.of_output(job, target) for target in targets if status == "succeeded"),
        warnings=tuple(filter(None, warnings))[:_MOST_WARNINGS],
        plan=job.plan if status == "checked" else None,
        rejected=job.rejected,
        empty_rows=stats.empty_rows(job),
        python=job.request.environment.python,
        packages=job.request.environment.versions,
        native_kernel=job.plan is None or job.plan.native_kernel,
    )


def _counters(job: Job) -> dict[str, int | float]:
    """Each task counts once, by its last winning attempt."""
    totals: defaultdict[str, int | Fraction] = defaultdict(int)
    counted = (output.result.counters for stage in job.stages for output in stage.outputs())
    for counters in (job.plan.counters if job.plan else {}, *counted):
        for name, amount in counters.items():
            totals[name] += amount
    shown = _shown_names(sorted(totals), job.request.environment.env)
    return {masked: _plain(totals[name]) for masked, name in sorted(shown.items())}


def _shown_names(names: list[str], env: dict[str, str]) -> dict[str, str]:
    """Each name by its masked form, which says whose value is masked, and is never another's."""
    secrets = Secrets(env.values())
    of_variable = {variable: Secrets([value]) for variable, value in env.items()}
    masked = {name: secrets.hide_in_name(name) for name in names}
    shown = {name: name for name in names if masked[name] == name}
    repeats: Counter[str] = Counter()
    for name in (name for name in names if masked[name] != name):
        variables = [v for v, one in of_variable.items() if one.hide_in_data(name) != name]
        label = first = masked[name] + f" ({', '.join(variables)})" * bool(variables)
        while label in shown:
            repeats[first] += 1
            label = f"{first} #{repeats[first] + 1}"
        shown[label] = name
    return shown


def _plain(total: int | Fraction) -> int | float:
    try:
        return total if isinstance(total, int) else float(total)
    except OverflowError:
        return round(total)
