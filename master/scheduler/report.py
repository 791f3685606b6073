"""Turns a job's state into what its client is told: its report and rejects."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from itertools import islice

from cartwheel.master.scheduler.progress import fraction_made
from cartwheel.master.scheduler.reuse.reasons import keeping_warning, reused_results, why_not_reused
from cartwheel.master.scheduler.skew import StageLoads
from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.rejects import count_rejects, distinct_rejects
from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.execution.plan import Target
from cartwheel.model.execution.results import LEFT_FILES_NAMED, GroupStats, Reject, TaskOutput
from cartwheel.model.job.formats import PAIRS
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.column_types import masked, merged
from cartwheel.model.reporting.report import (
    OutputStats,
    Report,
    StageStats,
    Status,
)

_MOST_WARNINGS = 10


def report_of(job: Job, status: Status, error: str | None) -> Report:
    """Return the job's report, without the times and places that only the shell knows."""
    if status == "succeeded" and job.report_at_commit is not None:
        return job.report_at_commit
    return current_report(job, status, error)


def current_report(job: Job, status: Status, error: str | None) -> Report:
    has_succeeded = status == "succeeded"
    destination = job.request.destination if has_succeeded else None
    targets = job.plan.targets if job.plan and has_succeeded else ()
    stages = job.stages if status != "checked" else []
    secrets = Secrets(job.request.environment.env.values())
    warnings = (
        *job.redone,
        secrets.hide(keeping_warning(job) or ""),
        _left_files_warning(job),
        *map(_join_warning, job.stages),
    )
    return Report(
        job_id=job.id,
        name=job.request.name,
        status=status,
        duration=0,
        output=secrets.hide_in_urls(destination.path) if destination else None,
        counters=_counters(job),
        error=error and secrets.hide(error),
        stages=tuple(_stage_stats(job, stage, secrets) for stage in stages),
        outputs=tuple(_output_stats(job, target) for target in targets),
        warnings=tuple(filter(None, warnings))[:_MOST_WARNINGS],
        plan=job.plan if status == "checked" else None,
        rejected=count_rejects(*_with_rejects(job)),
        limit=job.request.options.limit,
        empty_rows=_total_empty_rows(job),
        python=job.request.environment.python,
        packages=job.request.environment.versions,
        native_kernel=job.plan is None or job.plan.native_kernel,
    )


def rejects_of(job: Job, most: int | None = None) -> list[Reject]:
    """Return the job's bad records, with `--env` values masked in the names of their files."""
    secrets = Secrets(job.request.environment.env.values())
    hide = functools.cache(secrets.hide_in_name)
    rejects = islice(distinct_rejects(*_with_rejects(job)), most)
    return [replace(reject, source=hide(reject.source)) for reject in rejects]


def _with_rejects(job: Job) -> tuple[set[StageState], set[Task]]:
    """Return the stages that have met bad records, and their unfinished tasks that have."""
    tasks = (task for stage in job.demand.wanted for task in stage.tasks)
    unfinished = {
        task
        for task in tasks
        if task.latest and task.latest.rejects and not job.collection.is_speculative(task)
    }
    return {*job.stages_with_rejects, *(task.stage for task in unfinished)}, unfinished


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


def _stage_stats(job: Job, stage: StageState, secrets: Secrets) -> StageStats:
    outputs = stage.outputs()
    metrics = [output.result.metrics for output in outputs]
    loads = StageLoads(job, stage, secrets)
    needs = stage.spec.needs
    bytes_in = sum(task.bytes_in for task in metrics)
    reused = reused_results(stage)
    return StageStats(
        name=stage.spec.name,
        tasks=len(stage.tasks),
        attempts=sum(task.attempts for task in stage.tasks),
        workers=len({output.worker for output in outputs}),
        records_in=sum(task.records_in for task in metrics),
        records_out=sum(output.result.records_out for output in outputs),
        records_combined=sum(task.records_combined for task in metrics),
        bytes_in=bytes_in,
        bytes_out=sum(output.result.size for output in outputs),
        bytes_shuffled=bytes_in if stage.spec.input_kind == "ranges" else 0,
        spills=sum(task.spills for task in metrics),
        bytes_spilled=sum(task.bytes_spilled for task in metrics),
        start=min((task.started for task in metrics), default=None),
        end=max((task.ended for task in metrics), default=None),
        median_task_s=loads.median_s,
        slowest_task_s=loads.slowest_s,
        hot_keys=loads.hot_keys(),
        kept=tuple(sorted(o.run.attempt.task for o in outputs if o.run.attempt in job.inherited)),
        divided=sum(task.was_divided for task in stage.tasks),
        repeated=sum(task.attempts - task.earlier_attempts > 1 for task in stage.tasks),
        backed_up=sum(task.backups > 0 for task in stage.tasks),
        reused=len(reused),
        bytes_reused=sum(result.metrics.bytes_in for result in reused),
        why_not_reused=secrets.hide(why_not_reused(stage)),
        cpus=needs.cpus,
        gpus=needs.gpus or 0,
        memory=needs.memory,
        fraction=fraction_made(job, stage),
    )


def _output_stats(job: Job, target: Target) -> OutputStats:
    parts = [output.result for number in target.stages for output in job.stages[number].outputs()]
    destination = job.request.destination
    is_one_file = destination is not None and not destination.is_folder
    held = (part.column_types for part in parts if part.records_out)
    types = merged(held, by_position=job.request.format == "tsv")
    folders = {folder for part in parts for folder, *_ in part.packed or ()}
    return OutputStats(
        name=target.name,
        rows=sum(part.records_out for part in parts),
        columns=target.columns,
        types=masked(types, job.request.environment.env),
        partitions=len(folders) if target.schema else None,
        kept_partitions=target.kept_partitions if target.schema else None,
        parts=tuple((part.size, part.checksum) for part in parts if is_one_file),
        declared=target.declared,
        input_schemas=() if target.declared else _input_schemas(job),
    )


def _input_schemas(job: Job) -> tuple[bytes, ...]:
    """Return what the tasks found, if the client is to choose the types of the job's pairs."""
    stages = job.stages if job.request.format == PAIRS.name else ()
    found = (output.result.findings for stage in stages for output in stage.outputs())
    return tuple({digest: schema for own in found for digest, schema in own.items()}.values())


def _total_empty_rows(job: Job) -> int:
    """Count the empty rows. A file that several stages read counts with the one that met most."""
    readers = [stage for stage in job.stages if _empty_rows(stage.outputs())]
    total = 0
    counted: set[str] = set()
    for stage in sorted(readers, key=lambda stage: -_empty_rows(stage.outputs())):
        files = {task: {file.path for file in task.files()} for task in stage.tasks}
        total += _empty_rows(t.output for t in stage.tasks if t.output and not files[t] & counted)
        counted.update(*files.values())
    return total


def _empty_rows(outputs: Iterable[TaskOutput]) -> int:
    return sum(output.result.metrics.empty_rows for output in outputs)


def _left_files_warning(job: Job) -> str | None:
    results = (output.result for stage in job.stages for output in stage.outputs())
    names = {name for result in results for name in result.left_files}
    left = sorted(names.union(job.plan.left_files if job.plan else ()))
    if not left:
        return None
    listed = ", ".join(left[:LEFT_FILES_NAMED])
    if len(left) > LEFT_FILES_NAMED:
        listed += " and more"
    return (
        f"files that the job wrote by a relative path are not kept: {listed}. To keep one, "
        "emit what it holds, or write it by an absolute path, on a disk that the workers share"
    )


def _join_warning(stage: StageState) -> str | None:
    groups = [] if stage.spec.may_end_early else _groups(stage)  # it may not have seen every key
    by_side = zip(*(task.key_types for task in groups), strict=True)
    types = [" or ".join(sorted(set(side) - {""})) for side in by_side]
    if len(groups) < len(stage.tasks) or not types or any(task.matches for task in groups):
        return None
    sides = ", ".join(f"side {n + 1} has {kind or 'none'}" for n, kind in enumerate(types))
    return f"no key of {stage.spec.name} is on more than one side. For keys, {sides}"


def _groups(stage: StageState) -> list[GroupStats]:
    return [groups for output in stage.outputs() if (groups := output.result.metrics.groups)]
