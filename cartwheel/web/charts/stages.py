"""The diagram of a job's stages."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cartwheel.model.reporting.queries import JobView

_BOX_WIDTH = 168
_BOX_HEIGHT = 64
_GAP_X = 44
_GAP_Y = 14
_MOST_BOXES = 60


class StageBox(NamedTuple):
    x: int
    y: int
    name: str
    tasks: int
    records: int
    fraction: float
    state: str


class StageDiagram(NamedTuple):
    width: int
    height: int
    boxes: list[StageBox]
    edges: list[str]
    left_out: int


def stage_diagram(view: JobView) -> StageDiagram:
    """Lay out the job's stages from left to right. Of very many, only the last are drawn."""
    stages = view.report.stages
    parents = view.history.parents
    attempts = view.history.attempts
    live = {stage.name: stage.fraction for stage in view.progress.stages} if view.progress else {}
    won = {(a.stage, a.task) for a in attempts if a.outcome == "won"}
    failing = {a.stage for a in attempts if a.outcome == "failed" and (a.stage, a.task) not in won}
    done = Counter(stage for stage, _ in won)
    first = max(len(stages) - _MOST_BOXES, 0)
    columns = _columns(range(first, len(stages)), parents)
    boxes: dict[int, StageBox] = {}
    for number, column in columns.items():
        stage = stages[number]
        row = sum(columns[other] == column for other in boxes)
        fraction = live.get(stage.name, done[number] / max(stage.tasks, 1))
        is_failed = number in failing and view.report.status == "failed"
        state = "failed" if is_failed else _state_at(fraction)
        x = column * (_BOX_WIDTH + _GAP_X) + 1
        y = row * (_BOX_HEIGHT + _GAP_Y) + 1
        boxes[number] = StageBox(x, y, stage.name, stage.tasks, stage.records_out, fraction, state)
    edges = [_edge(boxes[p], box) for n, box in boxes.items() for p in parents[n] if p in boxes]
    width = max((box.x for box in boxes.values()), default=0) + _BOX_WIDTH + 1
    height = max((box.y for box in boxes.values()), default=0) + _BOX_HEIGHT + 1
    return StageDiagram(width, height, list(boxes.values()), edges, first)


def _columns(stages: range, parents: Sequence[Sequence[int]]) -> dict[int, int]:
    """Put each stage after its parents, and then as near to its children as it can be."""
    columns: dict[int, int] = {}
    for stage in stages:
        columns[stage] = max((columns.get(parent, -1) + 1 for parent in parents[stage]), default=0)
    for stage in reversed(stages):
        before_children = (columns[child] - 1 for child in stages if stage in parents[child])
        columns[stage] = min(before_children, default=columns[stage])
    return columns


def _state_at(fraction: float) -> str:
    if fraction >= 1:
        return "done"
    return "running" if fraction else "waiting"


def _edge(parent: StageBox, child: StageBox) -> str:
    x1 = parent.x + _BOX_WIDTH
    y1 = parent.y + _BOX_HEIGHT // 2
    y2 = child.y + _BOX_HEIGHT // 2
    return f"M{x1} {y1}C{x1 + 24} {y1} {child.x - 24} {y2} {child.x} {y2}"
