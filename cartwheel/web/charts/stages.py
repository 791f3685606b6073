"""The diagram of a job's stages, and what there is to say of each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cartwheel.client.console.text import counted
from cartwheel.model.job.resources import ONE_SLOT, Needs
from cartwheel.model.reporting.queries import JobView
from cartwheel.model.reporting.report import StageStats
from cartwheel.web.charts.job_clock import JobClock

_BOX_WIDTH = 184
_BOX_HEIGHT = 84
_GAP_X = 40
_GAP_Y = 14
_MOST_BOXES = 60


class StageBox(NamedTuple):
    x: int
    y: int
    stage: StageStats
    fraction: float
    state: str
    attempts: int
    # From its first task to its last, once it is done
    seconds: float | None
    notes: list[str]


class StageDiagram(NamedTuple):
    width: int
    height: int
    boxes: list[StageBox]
    edges: list[str]
    left_out: int
    box_width: int = _BOX_WIDTH
    box_height: int = _BOX_HEIGHT


def stage_diagram(view: JobView) -> StageDiagram:
    """Lay out the job's stages from left to right. Of very many, only the last are drawn."""
    stages = view.report.stages
    parents = view.history.parents
    standings = _standings(view)
    clock = JobClock(view.history)
    # The report forgets the attempts that did not win before a resume or a takeover.
    recorded = Counter(attempt.stage for attempt in view.history.attempts)
    first = max(len(stages) - _MOST_BOXES, 0)
    columns = _columns(range(first, len(stages)), parents)
    boxes: dict[int, StageBox] = {}
    for number, column in columns.items():
        row = sum(columns[other] == column for other in boxes)
        x = column * (_BOX_WIDTH + _GAP_X) + 1
        y = row * (_BOX_HEIGHT + _GAP_Y) + 1
        stage = stages[number]
        fraction, state = standings[number]
        seconds = _seconds(stage, clock) if state == "done" else None
        attempts = max(stage.attempts, recorded[number])
        boxes[number] = StageBox(
            x, y, stage, fraction, state, attempts, seconds, list(_notes(stage))
        )
    edges = [_edge(boxes[p], box) for n, box in boxes.items() for p in parents[n] if p in boxes]
    width = max((box.x for box in boxes.values()), default=0) + _BOX_WIDTH + 1
    height = max((box.y for box in boxes.values()), default=0) + _BOX_HEIGHT + 1
    return StageDiagram(width, height, list(boxes.values()), edges, first)


def _standings(view: JobView) -> list[tuple[float, str]]:
    """Return how far each stage has come, and a word for its state."""
    attempts = view.history.attempts
    status = view.report.status
    finished = {(a.stage, a.task) for a in attempts if a.outcome == "won"}
    done = Counter(stage for stage, _ in finished)
    failed = {
        a.stage for a in attempts if a.outcome == "failed" and (a.stage, a.task) not in finished
    }
    tried = {attempt.stage for attempt in attempts}
    running = {attempt.stage for attempt in attempts if attempt.outcome == "running"}
    # Unlike the report, this goes back when finished work is lost and has to be done again.
    live = {stage.number: stage.fraction for stage in view.progress.stages} if view.progress else {}
    standings = []
    for number, stage in enumerate(view.report.stages):
        fraction = live.get(number, stage.fraction)
        if fraction is None:
            fraction = done[number] / max(stage.tasks, 1)
        if number in failed and status == "failed":
            state = "failed"
        elif fraction >= 1:
            state = "done"
        elif status in ("running", "queued"):
            state = "running" if number in running else "waiting"
        elif status == "succeeded":
            state = "not needed"
        else:
            state = "stopped" if stage.attempts or number in tried else "not started"
        standings.append((fraction, state))
    return standings


def _seconds(stage: StageStats, clock: JobClock) -> float | None:
    if stage.start is None or stage.end is None:
        return None
    return max(clock.reading(stage.end) - clock.reading(stage.start), 0)


def _notes(stage: StageStats) -> Iterator[str]:
    needs = Needs(stage.cpus, stage.gpus or None, stage.memory)
    if needs != ONE_SLOT:
        yield f"Each task reserves {needs}"
    if stage.divided:
        whose = "its" if stage.divided == 1 else "their"
        yield f"{counted(stage.divided, 'task')} stopped early and handed back {whose} rest"
    if stage.reused:
        yield f"{stage.reused:,} of {counted(stage.tasks, 'task')} reused"
    if stage.why_not_reused:
        yield f"{'The others ran' if stage.reused else 'Not reused'}: {stage.why_not_reused}"
    if stage.kept:
        yield f"{counted(len(stage.kept), 'task')} kept from before the job was resumed"
    if stage.repeated:
        backups = f", {stage.backed_up:,} of them as a backup" if stage.backed_up else ""
        yield f"{counted(stage.repeated, 'task')} ran more than once{backups}"


def _columns(stages: range, parents: Sequence[Sequence[int]]) -> dict[int, int]:
    """Put each stage after its parents, and then as near to its children as it can be."""
    columns: dict[int, int] = {}
    for stage in stages:
        columns[stage] = max((columns.get(parent, -1) + 1 for parent in parents[stage]), default=0)
    for stage in reversed(stages):
        before_children = (columns[child] - 1 for child in stages if stage in parents[child])
        columns[stage] = min(before_children, default=columns[stage])
    return columns


def _edge(parent: StageBox, child: StageBox) -> str:
    x1 = parent.x + _BOX_WIDTH
    y1 = parent.y + _BOX_HEIGHT // 2
    y2 = child.y + _BOX_HEIGHT // 2
    return f"M{x1} {y1}C{x1 + 24} {y1} {child.x - 24} {y2} {child.x} {y2}"
