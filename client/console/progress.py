"""Shows a job's progress on stderr: bars on a terminal, and a few plain lines elsewhere."""

import itertools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from cartwheel.client.console import text
from cartwheel.client.console.text import say
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.reporting.report import Accepted, Progress, StageProgress, Transfer

if TYPE_CHECKING:
    import rich.progress

Update = Accepted | Progress | Transfer | ClusterInfo
Listener = Callable[[Update], None]

_FIRST_LINE_S = 2
_LONGEST_GAP_S = 30
_STAGES_SHOWN = 8


class NoProgress:
    def begin(self, job: str) -> None:
        pass

    def warn(self, line: str) -> None:
        say(line)

    def show(self, progress: Progress | Transfer) -> None:
        pass

    def close(self) -> None:
        pass


class PlainProgress:
    """Prints a line now and then. The gaps double, so that a long job does not fill a log."""

    def __init__(self) -> None:
        self._gap = _FIRST_LINE_S
        self._due = time.monotonic() + self._gap
        self._has_announced_upload = False

    def begin(self, job: str) -> None:
        say(f"  job {job}")

    def warn(self, line: str) -> None:
        say(line)

    def show(self, progress: Progress | Transfer) -> None:
        match progress:
            case Transfer("uploading") if not self._has_announced_upload:
                self._has_announced_upload = True
                say(f"  uploading {text.size(progress.total)} of input to the cluster")
        if time.monotonic() >= self._due:
            self._gap = min(2 * self._gap, _LONGEST_GAP_S)
            self._due = time.monotonic() + self._gap
            say(f"  {_as_line(progress)}")

    def close(self) -> None:
        pass


class BarProgress:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        self._bars = Progress(
            TextColumn("  {task.description}", markup=False),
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

    def warn(self, line: str) -> None:
        self._bars.console.out(text.printable(line), highlight=False)

    def show(self, progress: Progress | Transfer) -> None:
        self._bars.update(self._transfer, visible=isinstance(progress, Transfer))
        if isinstance(progress, Transfer):
            done = progress.done / progress.total
            note = _amount(progress)
            self._bars.update(self._transfer, description=progress.verb, completed=done, note=note)
            return
        phase = _phase(progress)
        self._bars.update(self._phase, description=phase, visible=bool(phase))
        stages = _stages_to_show(progress)
        for _ in stages[len(self._rows) :]:
            self._rows.append(self._bars.add_task("", total=1, note=""))
        for row, stage in itertools.zip_longest(self._rows, stages):
            self._bars.update(row, visible=stage is not None)
            if stage is not None:
                note = f"{stage.fraction:4.0%}  {_tasks(stage)}"
                self._bars.update(row, description=stage.name, completed=stage.fraction, note=note)

    def close(self) -> None:
        self._bars.stop()


def _stages_to_show(progress: Progress) -> tuple[StageProgress, ...]:
    """Return all the stages or, if there are many, those around the first that is not done."""
    first = next(
        (n for n, stage in enumerate(progress.stages) if stage.fraction < 1), len(progress.stages)
    )
    start = max(min(first - 1, len(progress.stages) - _STAGES_SHOWN), 0)
    return progress.stages[start : start + _STAGES_SHOWN]


def _as_line(progress: Progress | Transfer) -> str:
    if isinstance(progress, Transfer):
        return f"{progress.verb} {_amount(progress)}"
    parts = [f"{s.name} {s.fraction:.0%} ({_tasks(s)})" for s in _stages_to_show(progress)]
    return ", ".join(filter(None, [*parts, _phase(progress)]))


def _phase(progress: Progress) -> str:
    if progress.phase == "running":
        return progress.waiting or (f"round {progress.round}" if progress.round else "")
    return progress.waiting or progress.phase


def _amount(transfer: Transfer) -> str:
    return f"{transfer.done / transfer.total:.0%} of {text.size(transfer.total)}"


def _tasks(stage: StageProgress) -> str:
    if not stage.tasks:
        return "waiting"
    parts = [f"{stage.done:,} of {stage.tasks:,} tasks"]
    if stage.records and stage.done < stage.tasks:
        parts.append(f"{text.short(stage.records)} read")
    if left := text.time_left(stage.seconds_left):
        parts.append(left)
    return ", ".join(parts)
