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

NODE_WIDTH, NODE_HEIGHT = 168, 64
_NODE_GAP_X, _NODE_GAP_Y = 44, 14
_MOST_NODES = 60
_MOST_WORKERS = 100
_MOST_LANES = 16
# Past this, attempts that simply won are drawn as one shape, without their own tooltips.
_MOST_BARS = 1000
_MOST_COLUMNS = 120
_MOST_SKEWS = 8
_SLOWEST_NAMED = 3
_SKEWED_RATIO, _SKEWED_S = 3, 0.5


class Node(NamedTuple):
    x: int
    y: int
    name: str
    tasks: int
    records: int
    fraction: float
    state: str


class Graph(NamedTuple):
    width: int
    height: int
    nodes: list[Node]
    edges: list[str]
    left_out: int


def stage_graph(view: JobView) -> Graph:
    """Of a long loop, the end."""
    stages, parents = view.report.stages, view.history.parents
    live = {stage.name: stage.fraction for stage in view.progress.stages} if view.progress else {}
    won = {(t.stage, t.task) for t in view.history.attempts if t.outcome == "won"}
    failing = {
        t.stage
        for t in view.history.attempts
        if t.outcome == "failed" and (t.stage, t.task) not in won
    }
    done = Counter(stage for stage, _ in won)
    first = max(len(stages) - _MOST_NODES, 0)
    depths: dict[int, int] = {}
    for number in range(first, len(stages)):
        depths[number] = max((depths.get(parent, -1) + 1 for parent in parents[number]), default=0)
    for number in reversed(depths):  # as near to its readers as it can be, so that edges are short
        readers = (depths[child] - 1 for child in depths if number in parents[child])
        depths[number] = min(readers, default=depths[number])
    nodes: dict[int, Node] = {}
    for number, depth in depths.items():
        stage, row = stages[number], sum(depths[other] == depth for other in nodes)
        fraction = live.get(stage.name, done[number] / max(stage.tasks, 1))
        is_failed = number in failing and view.report.status == "failed"
        state = (
            "failed"
            if is_failed
            else "done"
            if fraction >= 1
            else "running"
            if fraction
            else "waiting"
        )
        x, y = depth * (NODE_WIDTH + _NODE_GAP_X) + 1, row * (NODE_HEIGHT + _NODE_GAP_Y) + 1
        nodes[number] = Node(x, y, stage.name, stage.tasks, stage.records_out, fraction, state)
    edges = [_edge(nodes[p], node) for n, node in nodes.items() for p in parents[n] if p in nodes]
    width = max((node.x for node in nodes.values()), default=0) + NODE_WIDTH + 1
    height = max((node.y for node in nodes.values()), default=0) + NODE_HEIGHT + 1
    return Graph(width, height, list(nodes.values()), edges, first)


def _edge(parent: Node, child: Node) -> str:
    x1, y1, x2, y2 = (
        parent.x + NODE_WIDTH,
        parent.y + NODE_HEIGHT // 2,
        child.x,
        child.y + NODE_HEIGHT // 2,
    )
    return f"M{x1} {y1}C{x1 + 24} {y1} {x2 - 24} {y2} {x2} {y2}"


class Bar(NamedTuple):
    """In thousandths of the job's time, and in lanes."""

    x: float
    width: float
    lane: int
    kind: str
    attempt: AttemptRecord


@dataclass
class Track:
    worker: str
    lanes: int
    bars: list[Bar]
    # By kind
    merged: dict[str, str]


class Timeline(NamedTuple):
    seconds: float
    tracks: list[Track]
    left_out: int


def timeline(attempts: Sequence[AttemptRecord]) -> Timeline:
    start = min((attempt.started for attempt in attempts), default=0)
    seconds = max(max((attempt.ended for attempt in attempts), default=0) - start, 0.001)
    by_worker = defaultdict(list)
    for attempt in sorted(attempts, key=lambda attempt: attempt.started):
        by_worker[attempt.worker].append(attempt)
    tracks = []
    for worker, own in list(by_worker.items())[:_MOST_WORKERS]:
        track, free_from = (
            Track(worker.partition("@")[0], 1, [], defaultdict(str)),
            list[tuple[float, int]](),
        )
        for attempt in own:
            is_free = free_from and (
                free_from[0][0] <= attempt.started or len(free_from) >= _MOST_LANES
            )
            lane = heapq.heappop(free_from)[1] if is_free else len(free_from)
            heapq.heappush(free_from, (attempt.ended, lane))
            x, width = (
                (attempt.started - start) / seconds * 1000,
                (attempt.ended - attempt.started) / seconds * 1000,
            )
            bar = Bar(round(x, 2), round(max(width, 1), 2), lane, _kind(attempt), attempt)
            if len(attempts) > _MOST_BARS and attempt.outcome == "won" and not attempt.is_backup:
                track.merged[bar.kind] += f"M{bar.x} {lane}h{bar.width}v.85H{bar.x}z"
            else:
                track.bars.append(bar)
        track.lanes = len(free_from)
        tracks.append(track)
    return Timeline(seconds, tracks, len(by_worker) - len(tracks))


def _kind(attempt: AttemptRecord) -> str:
    if attempt.outcome in ("failed", "stopped"):
        return attempt.outcome
    if attempt.is_backup:
        return "backup"
    return "plan" if attempt.stage == DRIVER_STAGE else f"stage-{attempt.stage % 4}"


class Spread(NamedTuple):
    """Tasks from the least to the most. Heights are in hundredths of the most."""

    heights: list[float]
    median: float
    most: float


class Skew(NamedTuple):
    stage: int
    seconds: Spread
    sizes: Spread
    slowest: list[AttemptRecord]
    is_skewed: bool


def skews(view: JobView) -> list[Skew]:
    """For the stages that took longest."""
    winners: defaultdict[int, dict[int, AttemptRecord]] = defaultdict(dict)
    for attempt in view.history.attempts:
        if attempt.outcome == "won" and attempt.stage != DRIVER_STAGE:
            winners[attempt.stage][attempt.task] = attempt
    found = []
    for stage, tasks in winners.items():
        if len(tasks) == 1 and not view.report.stages[stage].hot_keys:
            continue
        slowest = sorted(tasks.values(), key=lambda task: task.started - task.ended)
        seconds = _spread([task.ended - task.started for task in slowest])
        is_skewed = seconds.most > max(_SKEWED_RATIO * seconds.median, _SKEWED_S)
        sizes = _spread([task.bytes_in for task in slowest])
        found.append(Skew(stage, seconds, sizes, slowest[:_SLOWEST_NAMED], is_skewed))
    return sorted(sorted(found, key=lambda skew: -skew.seconds.most)[:_MOST_SKEWS])


def _spread(values: list[float]) -> Spread:
    """A column that stands for several tasks shows the most among them, so no outlier is lost."""
    values, step = sorted(values), math.ceil(len(values) / _MOST_COLUMNS)
    heights = [round(max(100 * value / (values[-1] or 1), 1), 1) for value in values[::-step][::-1]]
    return Spread(heights, statistics.median_low(values), values[-1])
