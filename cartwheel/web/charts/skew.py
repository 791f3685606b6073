"""How evenly each stage's work is spread over its tasks."""

import math
import statistics
from collections import defaultdict
from typing import NamedTuple

from cartwheel.model.execution.tasks import DRIVER_STAGE
from cartwheel.model.reporting.history import AttemptRecord
from cartwheel.model.reporting.queries import JobView

_MOST_COLUMNS = 120
_MOST_SKEWS = 8
_SLOWEST_NAMED = 3
_SKEWED_RATIO = 3
_SKEWED_S = 0.5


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
