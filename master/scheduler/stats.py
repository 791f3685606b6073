"""Sums the metrics of a job's tasks into its report's statistics and warnings."""

import statistics
from collections.abc import Iterable

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import StageState
from cartwheel.model.execution.plan import Target
from cartwheel.model.execution.results import LEFT_FILES_NAMED, GroupStats, TaskOutput
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.report import HotKey, OutputStats, StageStats

# A key is hot if it has this share of its stage's values, and enough of them to matter.
_HOT_SHARE = 0.05
_HOT_VALUES = 1000


def of_stage(job: Job, stage: StageState, secrets: Secrets) -> StageStats:
    outputs = stage.outputs()
    metrics = [output.result.metrics for output in outputs]
    seconds = [task.seconds for task in metrics] or [0.0]
    bytes_in = sum(task.bytes_in for task in metrics)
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
        median_task_s=statistics.median(seconds),
        slowest_task_s=max(seconds),
        hot_keys=_hot_keys(_groups(stage), secrets),
        kept=tuple(o.run.attempt.task for o in outputs if o.run.attempt in job.inherited),
    )


def of_output(job: Job, target: Target) -> OutputStats:
    parts = (output for number in target.stages for output in job.stages[number].outputs())
    return OutputStats(target.name, sum(part.result.records_out for part in parts), target.columns)


def empty_rows(job: Job) -> int:
    """Count the empty rows. A file that several stages read counts with the one that met most."""
    readers = [stage for stage in job.stages if _empty_rows(stage.outputs())]
    total = 0
    counted: set[str] = set()
    for stage in sorted(readers, key=lambda stage: -_empty_rows(stage.outputs())):
        files = [{file.path for file in task.files()} for task in stage.tasks]
        total += _empty_rows(
            output for output in stage.outputs() if not files[output.run.attempt.task] & counted
        )
        counted.update(*files)
    return total


def _empty_rows(outputs: Iterable[TaskOutput]) -> int:
    return sum(output.result.metrics.empty_rows for output in outputs)


def left_files_warning(job: Job) -> str | None:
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


def join_warning(stage: StageState) -> str | None:
    groups = _groups(stage)
    by_side = zip(*(task.key_types for task in groups), strict=True)
    types = [" or ".join(sorted(set(side) - {""})) for side in by_side]
    if len(groups) < len(stage.tasks) or not types or any(task.matches for task in groups):
        return None
    sides = ", ".join(f"side {n + 1} has {kind or 'none'}" for n, kind in enumerate(types))
    return f"no key of {stage.spec.name} is on more than one side. For keys, {sides}"


def _groups(stage: StageState) -> list[GroupStats]:
    return [groups for output in stage.outputs() if (groups := output.result.metrics.groups)]


def _hot_keys(groups: list[GroupStats], secrets: Secrets) -> tuple[HotKey, ...]:
    total = sum(task.values for task in groups)
    return tuple(
        HotKey(secrets.hide(task.hottest_key), task.hottest_values, task.hottest_values / total)
        for task in sorted(groups, key=lambda task: -task.hottest_values)
        if task.hottest_values >= max(_HOT_SHARE * total, _HOT_VALUES)
    )
