"""Each worker's attempts over time."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cartwheel.model.execution.tasks import DRIVER_STAGE
from cartwheel.model.reporting.history import AttemptRecord

_MOST_WORKERS = 100
_MOST_LANES = 16
# Past this, attempts that simply won are drawn as one shape, without their own tooltips.
_MOST_BARS = 1000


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
