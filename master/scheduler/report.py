"""Turns a job's state into what its client is told: its progress, report and rejects."""

from collections import Counter, defaultdict
from dataclasses import replace
from fractions import Fraction

from cartwheel.master.scheduler import stats
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.rejects import distinct_rejects
from cartwheel.master.scheduler.state.stage import Phase, StageState
from cartwheel.model.execution.results import Reject
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.report import Progress, Report, StageProgress, Status

_MOST_WARNINGS = 10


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
    tasks = len(stage.tasks)
    done = len(stage.in_phase[Phase.DONE]) if is_wanted else tasks
    running = stage.in_phase[Phase.RUNNING].values()
    under_way = sum(max(job.running[attempt].fraction for attempt in task.live) for task in running)
    return StageProgress(stage.spec.name, tasks, done, (done + under_way) / max(tasks, 1))


def report_of(job: Job, status: Status, error: str | None) -> Report:
    """Return the job's report, without the times and places that only the shell knows."""
    has_succeeded = status == "succeeded"
    destination = job.request.destination if has_succeeded else None
    targets = job.plan.targets if job.plan and has_succeeded else ()
    stages = job.stages if status != "checked" else []
    secrets = Secrets(job.request.environment.env.values())
    warnings = (*job.redone, stats.left_files_warning(job), *map(stats.join_warning, job.stages))
    return Report(
        job_id=job.id,
        name=job.request.name,
        status=status,
        duration=0,
        output=secrets.hide_in_urls(destination.path) if destination else None,
        counters=_counters(job),
        error=error and secrets.hide(error),
        stages=tuple(stats.of_stage(job, stage, secrets) for stage in stages),
        outputs=tuple(stats.of_output(job, target) for target in targets),
        warnings=tuple(filter(None, warnings))[:_MOST_WARNINGS],
        plan=job.plan if status == "checked" else None,
        rejected=job.rejected,
        empty_rows=stats.empty_rows(job),
        python=job.request.environment.python,
        packages=job.request.environment.versions,
        native_kernel=job.plan is None or job.plan.native_kernel,
    )


def rejects_of(job: Job) -> list[Reject]:
    """Return the job's bad records, with `--env` values masked in the names of their files."""
    secrets = Secrets(job.request.environment.env.values())
    rejects = distinct_rejects(job.stages_with_rejects)
    return [replace(reject, source=secrets.hide_in_name(reject.source)) for reject in rejects]


def _counters(job: Job) -> dict[str, int | float]:
    """Sum the counters. Each task counts once, by its last winning attempt."""
    totals: defaultdict[str, int | Fraction] = defaultdict(int)
    counted = (output.result.counters for stage in job.stages for output in stage.outputs())
    for counters in (job.plan.counters if job.plan else {}, *counted):
        for name, amount in counters.items():
            totals[name] += amount
    shown = _shown_names(sorted(totals), job.request.environment.env)
    return {masked: _plain(totals[name]) for masked, name in sorted(shown.items())}


def _shown_names(names: list[str], env: dict[str, str]) -> dict[str, str]:
    """Map a unique label to each name. A masked name's label says which variables it held."""
    secrets = Secrets(env.values())
    of_variable = {variable: Secrets([value]) for variable, value in env.items()}
    masked = {name: secrets.hide_in_name(name) for name in names}
    shown = {name: name for name in names if masked[name] == name}
    repeats: Counter[str] = Counter()
    for name in (name for name in names if masked[name] != name):
        variables = [v for v, one in of_variable.items() if one.hide_in_data(name) != name]
        label = first = f"{masked[name]} ({', '.join(variables)})" if variables else masked[name]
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
