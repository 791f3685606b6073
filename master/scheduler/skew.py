"""Compares a stage's tasks, finished or not, to find those that hold it up and their hot keys."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal

from cartwheel.master.scheduler.state.job import Job
from cartwheel.master.scheduler.state.stage import StageState, Task
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.report import HotKey
from cartwheel.model.reporting.skew import Distribution, StageSkew, TaskLoad

# A key is hot if it has this share of its stage's values, and enough of them to matter.
_HOT_SHARE = 0.05
_HOT_VALUES = 1000
_ANNOUNCED_VALUES = 100
# A straggler takes this many times the median, and at least this much longer.
_STRAGGLER_RATIO = 3
_STRAGGLER_S = 1
_MOST_FIGURES = 120
_MOST_STAGES = 8
_SLOWEST_NAMED = 3


def values_worth_announcing(stage: StageState) -> int | None:
    """Return a size that only a few of the stage's keys can have."""
    return max(int(_HOT_SHARE * stage.values_in), _ANNOUNCED_VALUES) if stage.values_in else None


def skews_of(job: Job) -> tuple[StageSkew, ...]:
    """Describe the stages that are skewed, and then those whose tasks took longest."""
    secrets = Secrets(job.request.environment.env.values())
    stages = (StageLoads(job, stage, secrets) for stage in job.stages)
    telling = [loads for loads in stages if loads.is_telling]
    telling.sort(key=lambda loads: (not loads.is_skewed, -loads.slowest_s))
    skews = (loads.skew() for loads in telling[:_MOST_STAGES])
    return tuple(sorted(skews, key=lambda skew: skew.stage))


@dataclass(slots=True)
class _Load:
    """A task's work so far. It `has_run` unless it was reused, or kept by a resume."""

    task: Task
    seconds: float
    warm_up_s: float | None
    records: int
    hottest_key: str
    hottest_values: int
    has_run: bool = True
    # How much of `warm_up_s` has been taken off `seconds`
    left_out_s: float = 0


class StageLoads:
    def __init__(self, job: Job, stage: StageState, secrets: Secrets) -> None:
        self._stage = stage
        self._secrets = secrets
        self._loads = [load for task in stage.tasks if (load := _load_of(job, task))]
        self._ran = [load for load in self._loads if load.has_run]
        self._values = stage.values_in or sum(load.records for load in self._loads)
        self._leave_out_warm_up()
        self._ran.sort(key=lambda load: -load.seconds)
        self.slowest_s = self._ran[0].seconds if self._ran else 0.0
        self._typical_s = self._typical_seconds()
        self.median_s = self._typical_s or median_low([load.seconds for load in self._ran] or [0.0])
        self.is_skewed = self._straggles(self.slowest_s)

    @property
    def is_telling(self) -> bool:
        """Whether it has tasks to compare, or one that is worth a look by itself."""
        return len(self._ran) > 1 or any(
            load.hottest_values >= _ANNOUNCED_VALUES and self._has_hot_share(load)
            for load in self._ran
        )

    def hot_keys(self) -> tuple[HotKey, ...]:
        hot = sorted(filter(self._is_hot, self._loads), key=lambda load: -load.hottest_values)
        return tuple(
            HotKey(self._key_of(load), load.hottest_values, load.hottest_values / self._values)
            for load in hot
        )

    def skew(self) -> StageSkew:
        records = sorted(load.records for load in self._ran)
        return StageSkew(
            self._stage.number,
            seconds=_distribution([load.seconds for load in reversed(self._ran)], self.median_s),
            records=_distribution(records, median_low(records)),
            slowest=tuple(map(self._described, self._ran[:_SLOWEST_NAMED])),
            is_skewed=self.is_skewed,
        )

    def _leave_out_warm_up(self) -> None:
        """Take off a new process's first call, as far as other new processes needed as long.

        That is not done for a key so large that its size explains the time.
        """
        cold = [load for load in self._ran if load.warm_up_s is not None and load.records]
        if not cold:
            return
        allowed_s = _STRAGGLER_RATIO * sorted(load.warm_up_s or 0 for load in cold)[-2:][0]
        usual_values = median_low(load.records for load in self._ran if load.records)
        large = max(min(self._values / 2, _STRAGGLER_RATIO * usual_values), 1)
        for load in cold:
            if load.hottest_values <= large:
                load.left_out_s = min(load.warm_up_s or 0, allowed_s, load.seconds)
                load.seconds -= load.left_out_s

    def _typical_seconds(self) -> float | None:
        """Return the median time of a whole split or range of keys, once one is finished.

        The pieces of a divided task are added up, since they are uneven by design.
        """
        seconds: defaultdict[int, float] = defaultdict(float)
        for load in self._ran:
            if load.records:
                seconds[load.task.source] += load.seconds
        whole = {load.task for load in self._ran if load.task.output}
        partial = {task.source for task in self._stage.tasks if task not in whole}
        finished = [time for source, time in seconds.items() if source not in partial]
        if not finished or self._stage.spec.may_end_early:
            return None
        # The quick ones finish first, so those that have already taken longer count too.
        so_far = median_low(finished)
        longer = (time for source, time in seconds.items() if source in partial and time > so_far)
        return median_low([*finished, *longer])

    def _straggles(self, seconds: float) -> bool:
        typical_s = self._typical_s
        return typical_s is not None and seconds > max(
            _STRAGGLER_RATIO * typical_s, typical_s + _STRAGGLER_S
        )

    def _has_hot_share(self, load: _Load) -> bool:
        return load.hottest_values >= _HOT_SHARE * self._values

    def _is_hot(self, load: _Load) -> bool:
        """A key with few values matters if its task holds the stage up."""
        if load.hottest_values < 2 or not self._has_hot_share(load):
            return False
        is_to_blame = load.has_run and self._straggles(load.seconds)
        return load.hottest_values >= _HOT_VALUES or (
            is_to_blame and self._described(load).is_mostly_one_key
        )

    def _key_of(self, load: _Load) -> str:
        return self._secrets.hide(load.hottest_key)

    def _described(self, load: _Load) -> TaskLoad:
        task = load.task
        state: Literal["done", "running", "stopped"] = "running" if task.live else "stopped"
        return TaskLoad(
            task.index,
            "done" if task.output else state,
            load.seconds,
            load.records,
            self._key_of(load),
            load.hottest_values,
            load.left_out_s,
        )


def _load_of(job: Job, task: Task) -> _Load | None:
    """Return nothing for a task that has not reached its first record."""
    if task.output is not None:
        result = task.output.result
        metrics, groups = result.metrics, result.metrics.groups
        is_reused = result.provenance is not None and result.provenance.is_reused
        return _Load(
            task,
            metrics.seconds if metrics.working_s is None else metrics.working_s,
            metrics.warm_up_s,
            groups.values if groups else metrics.records_in,
            groups.hottest_key if groups else "",
            groups.hottest_values if groups else 0,
            has_run=not (is_reused or (job.inherited and task.output.run.attempt in job.inherited)),
        )
    if task.latest is None or not (progress := task.latest.progress).working_s:
        return None
    return _Load(
        task,
        progress.working_s + task.latest.silent_s,
        progress.warm_up_s,
        max(progress.records + progress.in_hand, progress.hottest_values),
        progress.hottest_key,
        progress.hottest_values,
    )


def _distribution(rising: Sequence[float], median: float) -> Distribution:
    """Thin the figures out from the largest down, so that no outlier is lost."""
    step = math.ceil(len(rising) / _MOST_FIGURES)
    return Distribution(tuple(rising[::-step][::-1]), median)
