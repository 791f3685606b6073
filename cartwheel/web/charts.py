"""The geometry of a job's charts. The templates draw it as SVG."""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cartwheel.model.execution.tasks import DRIVER_STAGE
from cartwheel.model.reporting.history import AttemptRecord
from cartwheel.model.reporting.queries import JobView

_BOX_WIDTH = 168
_BOX_HEIGHT = 64
_GAP_X = 44
_GAP_Y = 14
_MOST_BOXES = 60
_MOST_WORKERS = 100
_MOST_LANES = 16
# Past this, attempts that simply won are drawn as one shape, without their own tooltips.
_MOST_BARS = 1000
_MOST_COLUMNS = 120
_MOST_SKEWS = 8
_SLOWEST_NAMED = 3
_SKEWED_RATIO = 3
_SKEWED_S = 0.5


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


class Bar(NamedTuple):
    """An attempt on the timeline. `x` and `width` are in thousandths of the job's time."""

    x: float
    width: float
    lane: int
    kind: str
    attempt: AttemptRecord


@dataclass
class Track:
    """One worker's row of the timeline."""

    worker: str
    lanes: int
    bars: list[Bar]
    # For each kind of bar, one SVG path of those that are not drawn singly
    merged: dict[str, str]


class TimelineChart(NamedTuple):
    seconds: float
    tracks: list[Track]
    left_out: int


def timeline(attempts: Sequence[AttemptRecord]) -> TimelineChart:
    start = min((attempt.started for attempt in attempts), default=0)
    seconds = max(max((attempt.ended for attempt in attempts), default=0) - start, 0.001)
    by_worker = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: attempt.started):
        by_worker[attempt.worker].append(attempt)
    tracks = []
    for worker, own in list(by_worker.items())[:_MOST_WORKERS]:
        track = Track(worker.partition("@")[0], 1, [], defaultdict(str))
        # A heap of when each lane is next free, and its number
        lanes: list[tuple[float, int]] = []
        for attempt in own:
            can_reuse = lanes and (lanes[0][0] <= attempt.started or len(lanes) >= _MOST_LANES)
            lane = heapq.heappop(lanes)[1] if can_reuse else len(lanes)
            heapq.heappush(lanes, (attempt.ended, lane))
            x = (attempt.started - start) / seconds * 1000
            width = (attempt.ended - attempt.started) / seconds * 1000
            bar = Bar(round(x, 2), round(max(width, 1), 2), lane, _kind(attempt), attempt)
            if len(attempts) > _MOST_BARS and attempt.outcome == "won" and not attempt.is_backup:
                track.merged[bar.kind] += f"M{bar.x} {lane}h{bar.width}v.85H{bar.x}z"
            else:
                track.bars.append(bar)
        track.lanes = len(lanes)
        tracks.append(track)
    return TimelineChart(seconds, tracks, len(by_worker) - len(tracks))


def _kind(attempt: AttemptRecord) -> str:
    if attempt.outcome in ("failed", "stopped"):
        return attempt.outcome
    if attempt.is_backup:
        return "backup"
    return "plan" if attempt.stage == DRIVER_STAGE else f"stage-{attempt.stage % 4}"


class Distribution(NamedTuple):
    """A bar chart of a stage's tasks, in rising order. Heights are percentages of the most."""

    heights: list[float]
    median: float
    most: float


class Skew(NamedTuple):
    stage: int
    seconds: Distribution
    sizes: Distribution
    slowest: list[AttemptRecord]
    is_skewed: bool


def skews(view: JobView) -> list[Skew]:
    """Compare the tasks within each of the stages whose tasks took longest."""
    winners: defaultdict[int, dict[int, AttemptRecord]] = defaultdict(dict)
    for attempt in view.history.attempts:
        if attempt.outcome == "won" and attempt.stage != DRIVER_STAGE:
            winners[attempt.stage][attempt.task] = attempt
    found = []
    for stage, tasks in winners.items():
        if len(tasks) == 1 and not view.report.stages[stage].hot_keys:
            continue
        slowest = sorted(tasks.values(), key=lambda task: task.started - task.ended)
        seconds = _distribution([task.ended - task.started for task in slowest])
        is_skewed = seconds.most > max(_SKEWED_RATIO * seconds.median, _SKEWED_S)
        sizes = _distribution([task.bytes_in for task in slowest])
        found.append(Skew(stage, seconds, sizes, slowest[:_SLOWEST_NAMED], is_skewed))
    return sorted(sorted(found, key=lambda skew: -skew.seconds.most)[:_MOST_SKEWS])


def _distribution(values: list[float]) -> Distribution:
    """Chart the values. A bar that stands for several shows the largest, so no outlier is lost."""
    values = sorted(values)
    step = math.ceil(len(values) / _MOST_COLUMNS)
    heights = [round(max(100 * value / (values[-1] or 1), 1), 1) for value in values[::-step][::-1]]
    return Distribution(heights, statistics.median_low(values), values[-1])
