"""Each worker's attempts over time, and what befell the job meanwhile."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cartwheel.client.console.text import duration
from cartwheel.model.execution.tasks import DRIVER_STAGE
from cartwheel.model.reporting import job_events as events
from cartwheel.model.reporting.history import AttemptRecord
from cartwheel.model.reporting.queries import JobView
from cartwheel.web import history_wording as wording
from cartwheel.web.charts.job_clock import JobClock

_MOST_WORKERS = 100
_MOST_LANES = 16
# Past this, the attempts of a kind are drawn as one shape, without their own tooltips.
_MOST_BARS = 500
_MOST_GROUPS = 50
# A wait for the first attempt is left out if it would take up more of the axis than this.
_MOST_WAITING = 0.5
# Widths and places are in thousandths of the axis. What is unusual must not be too thin to see.
_LEAST_WIDTH = 1
_LEAST_UNUSUAL_WIDTH = 4
_LEGEND = {
    "handed-back": "handed back its rest",
    "reused": "reused",
    "backup": "backup",
    "failed": "failed",
    "stopped": "stopped",
    "interrupted": "interrupted",
    "lost": "output lost",
    "discarded": "discarded",
    "worker-lost": "worker lost",
    "outage": "no master",
    "resumed": "resumed",
}


class Bar(NamedTuple):
    x: float
    width: float
    kind: str
    title: str
    lane: int = 0


@dataclass
class Track:
    """One worker's row of the timeline."""

    worker: str
    lanes: int = 1
    bars: list[Bar] = field(default_factory=list)
    # For each kind of bar, one SVG path of those that are not drawn singly
    merged: dict[str, str] = field(default_factory=dict)
    # The events that concern it, which span all its lanes
    marks: list[Bar] = field(default_factory=list)


class TimelineChart(NamedTuple):
    seconds: float
    # The time before the axis begins
    waited: float
    tracks: list[Track]
    workers_left_out: int
    # The events that concern every worker
    marks: list[Bar]
    # The label of each kind of bar or mark that it has, but for the stages'
    legend: dict[str, str]
    sentences: list[tuple[float, str]]
    groups: list[wording.AttemptGroup]
    groups_left_out: int


class _Axis:
    """Spans the job's time under way. It leaves out the time between an end and a resume."""

    def __init__(self, view: JobView, attempts: Sequence[AttemptRecord]) -> None:
        self._under_way = JobClock(view.history).reading
        begun = [self._under_way(one.started) for one in attempts[:1]]
        begun += [self._under_way(event.at) for event in view.history.events]
        first = min(begun, default=0)
        last = max((self._under_way(attempt.ended) for attempt in attempts), default=first)
        self._start = first
        self.waited = 0.0
        if submitted := view.history.first_submitted:
            last = max(last, submitted + view.report.duration)
            if first - submitted > _MOST_WAITING * (last - submitted):
                self.waited = first - submitted
            else:
                self._start = submitted
        self.seconds = max(last - self._start, 0.001)

    def span(self, start: float, end: float, least: int) -> tuple[float, float]:
        """Return the place and the width of what lasts from `start` to `end`."""
        left, right = ((self._under_way(at) - self._start) / self.seconds for at in (start, end))
        width = max((right - left) * 1000, least)
        return round(max(min(left * 1000, 1000 - width), 0), 2), round(width, 2)


def timeline(view: JobView) -> TimelineChart:
    attempts = sorted(_named_attempts(view), key=lambda attempt: attempt.started)
    axis = _Axis(view, attempts)
    by_worker = defaultdict(list)
    for attempt in attempts:
        by_worker[wording.short_name(attempt.worker)].append(attempt)
    marks = defaultdict(list)
    for event in view.history.events:
        if mark := _mark(event, axis):
            worker = event.worker if isinstance(event, events.WorkerLost) else ""
            marks[wording.short_name(worker)].append(mark)
    shown = set(sorted(by_worker, key=lambda worker: worker not in marks)[:_MOST_WORKERS])
    kinds = Counter(map(_kind, attempts))
    # The rarest kinds are the most worth a tooltip.
    rarest = kinds.most_common()[::-1]
    totals = itertools.accumulate(count for _, count in rarest)
    single = {kind for (kind, _), total in zip(rarest, totals, strict=True) if total <= _MOST_BARS}
    tracks = [
        _track(Track(worker, marks=marks[worker]), own, axis, single)
        for worker, own in by_worker.items()
        if worker in shown
    ]
    drawn = {*kinds, *(mark.kind for own in marks.values() for mark in own)}
    groups = wording.unusual_groups(sorted(attempts, key=lambda attempt: attempt.ended))
    return TimelineChart(
        seconds=axis.seconds,
        waited=axis.waited,
        tracks=tracks,
        workers_left_out=len(by_worker) - len(tracks),
        marks=marks[""],
        legend={kind: label for kind, label in _LEGEND.items() if kind in drawn},
        sentences=[(event.at, wording.sentence_for(event)) for event in view.history.events],
        groups=groups[-_MOST_GROUPS:],
        groups_left_out=max(len(groups) - _MOST_GROUPS, 0),
    )


def _named_attempts(view: JobView) -> Iterator[AttemptRecord]:
    """Yield all the attempts. Those that an earlier release recorded lack their stages' names."""
    names = {number: stage.name for number, stage in enumerate(view.report.stages)}
    for attempt in (*view.history.attempts, *view.history.dropped_attempts):
        if attempt.stage_name:
            yield attempt
        else:
            yield replace(attempt, stage_name=names.get(attempt.stage, f"stage {attempt.stage}"))


def _track(track: Track, attempts: list[AttemptRecord], axis: _Axis, single: set[str]) -> Track:
    # A heap of when each lane is next free, and its number
    lanes: list[tuple[float, int]] = []
    shapes = defaultdict(list)
    for attempt in attempts:
        can_reuse = lanes and (lanes[0][0] <= attempt.started or len(lanes) >= _MOST_LANES)
        lane = heapq.heappop(lanes)[1] if can_reuse else len(lanes)
        heapq.heappush(lanes, (attempt.ended, lane))
        kind = _kind(attempt)
        least = _LEAST_UNUSUAL_WIDTH if kind in _LEGEND else _LEAST_WIDTH
        x, width = axis.span(attempt.started, attempt.ended, least)
        if kind in single:
            track.bars.append(Bar(x, width, kind, _title(attempt), lane))
        else:
            shapes[kind].append(f"M{x} {lane}h{width}v.85H{x}z")
    track.lanes = len(lanes)
    track.merged = {kind: "".join(own) for kind, own in shapes.items()}
    return track


def _mark(event: events.JobEvent, axis: _Axis) -> Bar | None:
    match event:
        case events.MasterFroze(_, end) | events.MasterReplaced(_, end):
            kind = "outage"
        case events.MasterDied(end):
            kind = "outage"
        case events.WorkerLost(end):
            kind = "worker-lost"
        case events.Resumed(end):
            kind = "resumed"
        case _:  # Lost work shows in its attempts' bars.
            return None
    return Bar(*axis.span(event.at, end, _LEAST_UNUSUAL_WIDTH), kind, wording.sentence_for(event))


def _title(attempt: AttemptRecord) -> str:
    lasted = duration(attempt.ended - attempt.started)
    return f"{wording.tasks_named([attempt])}: {wording.outcome_of(attempt)}, {lasted}"


def _kind(attempt: AttemptRecord) -> str:
    if attempt.outcome not in ("won", "running"):
        return attempt.outcome
    if attempt.is_reused:
        return "reused"
    if attempt.has_handed_back:
        return "handed-back"
    if attempt.is_backup:
        return "backup"
    return "plan" if attempt.stage == DRIVER_STAGE else f"stage-{attempt.stage % 4}"
