"""Progress and the summary, on stderr: bars on a terminal, and a few plain lines elsewhere."""

import itertools
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from cartwheel.client.console import text
from cartwheel.client.console.text import say
from cartwheel.model.reporting.report import Accepted, Progress, Report, StageProgress, Transfer

if TYPE_CHECKING:
    import rich.progress

Update = Accepted | Progress | Transfer
Listener = Callable[[Update], None]

_FIRST_LINE_S = 2
_LONGEST_GAP_S = 30
_SKIPPED_NAMED = 5
_COUNTERS_SHOWN = 50
_STAGES_SHOWN = 8
_SPANS_NAMED = 10


class PlainProgress:
    """The gap between lines doubles, so that a long job does not fill a log."""

    def __init__(self) -> None:
        self._gap, self._is_told = _FIRST_LINE_S, False
        self._due = time.monotonic() + self._gap

    def begin(self, job: str) -> None:
        say(f"  job {job}")

    def show(self, progress: Progress | Transfer) -> None:
        if isinstance(progress, Transfer) and progress.verb == "uploading" and not self._is_told:
            self._is_told = True
            say(f"  uploading {text.size(progress.total)} of input that not every worker sees")
        if time.monotonic() < self._due:
            return None
        self._gap = min(2 * self._gap, _LONGEST_GAP_S)
        self._due = time.monotonic() + self._gap
        if isinstance(progress, Transfer):
            return say(f"  {progress.verb} {_amount(progress)}")
        stages = [f"{s.name} {s.fraction:.0%} ({_tasks(s)})" for s in _most_telling(progress)]
        return say("  " + ", ".join(stages + [progress.phase] * (progress.phase != "running")))

    def close(self) -> None:
        """Plain lines stay where they are."""


class BarProgress:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._bars = Progress(
            TextColumn("  {task.description}"),
            BarColumn(),
            TextColumn("{task.fields[note]}"),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._rows: list[rich.progress.TaskID] = []
        self._phase = self._bars.add_task("starting", total=None, note="")
        self._transfer = self._bars.add_task("", total=1, note="", visible=False)
        self._bars.start()

    def begin(self, job: str) -> None:
        self._bars.console.print(f"  job {job}", highlight=False)

    def show(self, progress: Progress | Transfer) -> None:
        self._bars.update(self._transfer, visible=isinstance(progress, Transfer))
        if isinstance(progress, Transfer):
            done, note = progress.done / progress.total, _amount(progress)
            self._bars.update(self._transfer, description=progress.verb, completed=done, note=note)
            return
        self._bars.update(
            self._phase, description=progress.phase, visible=progress.phase != "running"
        )
        stages = _most_telling(progress)
        for _ in stages[len(self._rows) :]:
            self._rows.append(self._bars.add_task("", total=1, note=""))
        for row, stage in itertools.zip_longest(self._rows, stages):
            self._bars.update(row, visible=stage is not None)
            if stage is not None:
                note = f"{stage.fraction:4.0%}  {_tasks(stage)}"
                self._bars.update(row, description=stage.name, completed=stage.fraction, note=note)

    def close(self) -> None:
        self._bars.stop()


def _most_telling(progress: Progress) -> tuple[StageProgress, ...]:
    """Of many stages, those around the first that is not done."""
    first = next(
        (n for n, stage in enumerate(progress.stages) if stage.fraction < 1), len(progress.stages)
    )
    start = max(min(first - 1, len(progress.stages) - _STAGES_SHOWN), 0)
    return progress.stages[start : start + _STAGES_SHOWN]


def _amount(transfer: Transfer) -> str:
    return f"{transfer.done / transfer.total:.0%} of {text.size(transfer.total)}"


def _tasks(stage: StageProgress) -> str:
    return f"{stage.done:,} of {stage.tasks:,} tasks" if stage.tasks else "waiting"


def _spans(numbers: tuple[int, ...]) -> str:
    runs = itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    texts = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
    return ", ".join(texts[:_SPANS_NAMED] + ["..."] * (len(texts) > _SPANS_NAMED))


def show_summary(report: Report, skipped: tuple[str, ...]) -> None:
    rows = []
    if report.status == "succeeded":
        for output in report.outputs:
            total = f"{output.rows:,} row" + "s" * (output.rows != 1)
            place = os.path.join(report.output or "", output.name).rstrip("/")
            rows.append(("output", f"{place} ({total})" if place else total))
    rows += [("warning", warning) for warning in report.warnings]
    counters = itertools.islice(report.counters.items(), _COUNTERS_SHOWN)
    rows += [("counter", f"{name} = {value:,}") for name, value in counters]
    if (unshown := len(report.counters) - _COUNTERS_SHOWN) > 0:
        rows.append(("counter", f"and {unshown:,} more, which --report FILE lists"))
    if report.empty_rows:
        rows.append(("skipped", f"{report.empty_rows:,} empty row" + "s" * (report.empty_rows > 1)))
    if skipped:
        more = [f"{len(skipped) - _SKIPPED_NAMED:,} more"] * (len(skipped) > _SKIPPED_NAMED)
        rows.append(("skipped", ", ".join([*skipped[:_SKIPPED_NAMED], *more])))
    if report.rejects:
        rows.append(("rejects", f"{report.rejects} ({report.rejected:,} set aside)"))
    for stage in (stage for stage in report.stages if stage.kept):
        tasks = f"{len(stage.kept):,} of {stage.tasks:,} tasks of {stage.name}"
        rows.append(("kept", f"{tasks}, from the earlier code: {_spans(stage.kept)}"))
    if report.log:
        rows.append(("log", report.log))
    if not report.native_kernel:
        rows.append(("notice", "ran on the slow pure-Python kernel. Reinstall with a C compiler"))
    if report.status not in ("refused", "checked"):
        job = f"Job {report.job_id}" if report.job_id else "Job"
        is_detached = report.status == "running"
        say(
            f"{job} is running"
            if is_detached
            else f"{job} {report.status} in {report.duration:.2f} s"
        )
        for label, value in rows:
            say(f"  {label:8}{value}")
