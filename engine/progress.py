"""Measures how far a task has come. The task writes, and another thread may read at any time."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple, Protocol

from cartwheel.model.execution.results import Reject, TaskProgress
from cartwheel.model.limits import LIMITS

# The recent pace is taken over at least this long.
_RECENT_S = 0.3
# A shorter wait for a record may be a collection of garbage, and says nothing of the next ones.
_TELLING_WAIT_S = 1


class Standing(NamedTuple):
    """A task's records or values, by their state. `waiting` is an estimate."""

    done: float
    in_hand: float
    waiting: float
    # How many tasks could share those that are waiting
    pieces: int
    # How long another task would read before it reached them
    catch_up_s: float = 0


class Source(Protocol):
    """What feeds a task's functions."""

    def standing(self) -> Standing: ...

    def stop_early(self) -> None: ...


class Meter:
    # Counted for the whole process, since the code that spills and merges has no meter
    blocks_written: ClassVar[int] = 0

    def __init__(
        self, *, is_cold: bool = False, announce: Callable[[], None] = lambda: None
    ) -> None:
        """A task `is_cold` if its process has run no other of its stage.

        `announce` sends `news` to the host at once, from the task's own thread.
        """
        self.announce = announce
        # As in `TaskProgress`. A cold task's first call may import a package or load a model.
        self.warm_up_s = 0.0 if is_cold else None
        self.hottest = "", 0
        # Every bad record, with any that is one too many
        self.rejects: list[Reject] = []
        # Bytes that were read, checked or unpacked
        self.read_bytes = 0
        # Rows of a CSV file with nothing in any cell, which are passed over
        self.empty_rows = 0
        # The Arrow schemas of the Parquet files that were read, serialized
        self.input_schemas: dict[bytes, None] = {}
        # Each of these changes as records or keys are dealt with.
        self.tallies: list[Callable[[], int]] = []
        # Each of these counts the records or keys that a step has taken and not finished.
        self.unfinished: list[Callable[[], int]] = []
        # Each of these gives the seconds that a step has waited for turns under its `rate`.
        self.held_back: list[Callable[[], float]] = []
        # Whether a `collect` has all that it wants of the task, which then hands nothing back
        self.has_enough = False
        self._source: Source | None = None
        self._is_stopping = False
        self._made_at = time.monotonic()
        self._setup_s = 0.0
        self._began_at: float | None = None
        # The latest times at which more was found to be done, and how much
        self._marks: deque[tuple[float, float]] = deque(maxlen=4)
        self._latest = TaskProgress()
        self._rejects_told = 0

    def follow(self, source: Source) -> None:
        self._setup_s = time.monotonic() - self._made_at
        self._source = source
        if self._is_stopping:
            source.stop_early()

    def begin_work(self) -> None:
        """Note that the first record or key is at hand."""
        self._began_at = time.monotonic()

    @property
    def working_s(self) -> float:
        return 0 if self._began_at is None else time.monotonic() - self._began_at

    def stop_early(self) -> None:
        self._is_stopping = True
        if source := self._source:
            source.stop_early()

    def close(self) -> None:
        """Let go of the task's sinks, which may hold much memory."""
        self.tallies = []
        self.unfinished = []
        self.held_back = []
        self._source = None

    def count_unfinished(self) -> int:
        return sum(count() for count in self.unfinished)

    def progress(self) -> TaskProgress:
        """Measure the task, and return the next report."""
        self._latest = self._measured()
        return self.news()

    def news(self) -> TaskProgress:
        """Return the next report without measuring, since a moment says little of the pace."""
        new_rejects = tuple(self.rejects[self._rejects_told :])
        self._rejects_told += len(new_rejects)
        key, values = self.hottest
        return replace(
            self._latest,
            working_s=self.working_s,
            warm_up_s=self.warm_up_s,
            hottest_key=key,
            hottest_values=values,
            new_rejects=new_rejects,
        )

    def _measured(self) -> TaskProgress:
        steps = self.read_bytes + Meter.blocks_written + sum(tally() for tally in self.tallies)
        source, began_at = self._source, self._began_at
        if source is None or began_at is None:
            return replace(self._latest, steps=steps, pieces=0)
        now = time.monotonic()
        standing = source.standing()
        done, left = standing.done, standing.in_hand + standing.waiting
        if self.warm_up_s is not None and not self._marks:
            # A call that holds the GIL puts this look off until just after it.
            self.warm_up_s = max(now - began_at - LIMITS.progress_s * bool(done), self.warm_up_s)
        if done > (self._marks[-1][1] if self._marks else 0):
            self._marks.append((now, done))
        # More tasks would only share the same turns.
        is_held_back = sum(seconds() for seconds in self.held_back) > (now - began_at) / 2
        pace, wait_s = self._pace_and_wait(standing)
        return TaskProgress(
            fraction=done / max(done + left, 1),
            steps=steps,
            records=int(done),
            in_hand=int(standing.in_hand),
            pieces=min(standing.pieces, 1) if is_held_back else standing.pieces,
            left_s=left * pace + wait_s,
            restart_s=self._setup_s + standing.catch_up_s,
        )

    def seconds_each(self, standing: Standing) -> float:
        """Return the most that each record ahead is likely to take."""
        pace, wait_s = self._pace_and_wait(standing)
        return max(pace, wait_s / max(standing.in_hand, 1))

    def _pace_and_wait(self, standing: Standing) -> tuple[float, float]:
        """Return the seconds for each record, and how long the current one has taken, if long.

        The pace is the slower of that so far and that of late, since slow records come together.
        """
        now = time.monotonic()
        marks = [(self._began_at or now, 0.0), *self._marks]
        latest_at, done = marks[-1]
        wait_s = now - latest_at
        if not done:
            return wait_s / max(standing.done + standing.in_hand, 1), 0
        earlier = [mark for mark in marks[:-1] if mark[0] <= latest_at - _RECENT_S]
        paces = ((latest_at - at) / (done - then) for at, then in marks[:1] + earlier[-1:])
        return max(paces), wait_s if wait_s >= _TELLING_WAIT_S else 0
