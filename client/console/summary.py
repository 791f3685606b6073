"""Prints how a job ended, on stderr."""

import itertools
import os
from collections.abc import Iterator

from cartwheel.client.console.text import counted, say
from cartwheel.model.reporting.report import Report, StageStats

_COUNTERS_SHOWN = 50
_SKIPPED_NAMED = 5
_RANGES_NAMED = 10
_REUSE_LINES = 8


def show_summary(report: Report, skipped: tuple[str, ...]) -> None:
    if report.status in ("refused", "checked"):
        return
    job = f"Job {report.job_id}" if report.job_id else "Job"
    if report.status == "running":
        say(f"{job} is running")
    else:
        say(f"{job} {report.status} in {report.duration:.2f} s")
    for label, value in _details(report, skipped):
        say(f"  {label:8}{value}")


def _details(report: Report, skipped: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    if report.status == "succeeded":
        for output in report.outputs:
            rows = counted(output.rows, "row")
            if output.partitions is not None:
                rows += f" in {counted(output.partitions, 'partition')}"
            if output.kept_partitions:
                rows += f"; {counted(output.kept_partitions, 'other partition')} kept"
            place = os.path.join(report.output or "", output.name).rstrip("/")
            yield "output", f"{place} ({rows})" if place else rows
    if report.limit:
        yield (
            "sample",
            f"at most the first {counted(report.limit, 'record')} of each input (--limit)",
        )
    for warning in report.warnings:
        yield "warning", warning
    for name, value in itertools.islice(report.counters.items(), _COUNTERS_SHOWN):
        yield "counter", f"{name} = {value:,}"
    unshown = len(report.counters) - _COUNTERS_SHOWN
    if unshown > 0:
        yield "counter", f"and {unshown:,} more, which --report FILE lists"
    if report.empty_rows:
        yield "skipped", counted(report.empty_rows, "empty row")
    if len(skipped) > _SKIPPED_NAMED:
        skipped = (*skipped[:_SKIPPED_NAMED], f"{len(skipped) - _SKIPPED_NAMED:,} more")
    if skipped:
        yield "skipped", ", ".join(skipped)
    if report.rejects:
        what = "set aside" if report.status == "succeeded" else "bad so far"
        yield "rejects", f"{report.rejects} ({report.rejected:,} {what})"
    for stage in report.stages:
        if stage.kept:
            tasks = f"{len(stage.kept):,} of {stage.tasks:,} tasks of {stage.name}"
            yield "kept", f"{tasks}, from the earlier code: {_as_ranges(stage.kept)}"
        if stage.repeated:
            backups = f", {stage.backed_up:,} of them as a backup" if stage.backed_up else ""
            tasks = counted(stage.repeated, "task")
            yield "twice", f"{tasks} of {stage.name} ran more than once{backups}"
    for line in _reuse_lines(report.stages):
        yield "reused", line
    if report.log:
        yield "log", report.log
    if not report.native_kernel:
        yield "notice", "ran on the slow pure-Python kernel. Reinstall with a C compiler"


def _reuse_lines(stages: tuple[StageStats, ...]) -> list[str]:
    """Word what `--reuse` took. Stages that fared alike share a line, as a loop may have many."""
    alike: dict[tuple[str, bool], list[StageStats]] = {}
    for stage in stages:
        if stage.reused or stage.why_not_reused:
            alike.setdefault((stage.why_not_reused, stage.reused > 0), []).append(stage)
    lines = []
    for (why, _), group in alike.items():
        names = " and ".join(stage.name for stage in group[:2])
        if len(group) > 2:
            names = f"{group[0].name} and {len(group) - 1:,} more stages"
        tasks = counted(sum(stage.tasks for stage in group), "task")
        line = f"{sum(stage.reused for stage in group):,} of {tasks} of {names}"
        lines.append(f"{line}: {why}" if why else line)
    if len(lines) > _REUSE_LINES:
        lines[_REUSE_LINES:] = ["and more, which --report FILE lists"]
    return lines


def _as_ranges(numbers: tuple[int, ...]) -> str:
    """Word rising numbers, as in "0-3, 7"."""
    groups = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    ranges = [[number for _, number in group] for _, group in groups]
    texts = [f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in ranges]
    if len(texts) > _RANGES_NAMED:
        texts[_RANGES_NAMED:] = ["..."]
    return ", ".join(texts)
