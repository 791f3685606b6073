"""Ends a task with the record or key that brings a `collect` the last pair that it wants."""

import itertools
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from cartwheel.engine.counters import Counting, add_counts, current_counts, new_counts
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.origins import Origin, Trail
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.bad_records import Skipper
from cartwheel.engine.readers.feed import Enough
from cartwheel.model.execution.plan import Counts

if TYPE_CHECKING:
    from cartwheel.engine.steps.runner import StepRunner


class Quota:
    """Passes the first `most` pairs from `sink` on to `downstream`."""

    def __init__(self, most: int, downstream: Sink, meter: Meter) -> None:
        self.sink = Mapper(self._take, downstream)
        self.most = most
        # Called for each pair, with the number of those before it
        self.on_pair: Callable[[int], None] = self._stop_if_met
        self.pairs = 0
        self._room = most
        self._meter = meter

    def _take(self, key: Any, value: Any) -> list[tuple[Any, Any]] | None:
        self.pairs += 1
        self.on_pair(self.pairs - 1)
        self._room -= 1
        return [(key, value)] if self._room >= 0 else None

    def _stop_if_met(self, earlier: int) -> None:
        if self.pairs == self.most:
            self._meter.has_enough = True
            self._meter.stop_early()


@dataclass(slots=True)
class _Account:
    """What was counted in reading a record, and then, once it is settled, in mapping it."""

    counts: list[Counts]
    is_settled: bool = False


class Ledger:
    """Keeps a task exact whose steps read ahead of the pair that meets its quota.

    It takes each record's counts only after those of the records before, and finishes those before
    a record fails. A batch that goes past the last pair is called again in parts, if anything was
    counted. `runners` are the task's steps, last first.
    """

    def __init__(
        self,
        quota: Quota,
        runners: "list[StepRunner]",
        skipper: Skipper | None,
        trail: Trail,
        meter: Meter,
    ) -> None:
        self._quota = quota
        self._runners = runners
        self._skipper = skipper
        self._trail = trail
        self._meter = meter
        # What is counted for no record goes to the task, and from there to the next record.
        self._task_counts = current_counts()
        self._taken = new_counts()
        self._open: OrderedDict[Origin, _Account] = OrderedDict()
        self._settling: Origin | None = None
        # What gave the latest pair, how many came before its first, and what gave the last wanted
        self._giver: Origin | None = None
        self._before_giver = 0
        self._last: Origin | None = None
        quota.on_pair = self._note_pair
        trail.judge = self
        trail.finish_earlier = self._finish_earlier
        runners[0].is_last_to_delay = True

    @property
    def room(self) -> int:
        return self._skipper.room if self._skipper else 0

    def admit(self, action: Callable[..., object], *arguments: Any) -> None:
        """Call `action` for the task's next record or key."""
        if (origin := self._trail.current) is None:
            self._trail.run(Origin(), self.admit, action, *arguments)
            return
        self._open[origin] = _Account([dict(self._task_counts)])
        self._task_counts.clear()
        action(*arguments)

    def admitting_keys(self, function: Callable[..., Any], sink: Sink) -> Callable[..., None]:
        """Return what the kernel is to call in place of a reduce whose pairs go into `sink`."""

        def reduce(key: Any, *values: Any) -> None:
            if isinstance(result := function(key, *values), GeneratorType):
                sink.add_pairs(result)
            elif result is not None:
                sink.add(key, result)

        return lambda *group: self.admit(reduce, *group)

    def excuses(self, origin: Origin, error: Exception) -> bool:
        if origin.error is not None:  # found while the records before it were finished
            return True
        if self._last is not None and (origin is not self._last or origin.can_be_narrowed):
            origin.error = "it may lie past the last pair"
            return True
        return self._skipper is not None and self._skipper.excuses(origin, error)

    def settle(self, origin: Origin) -> None:
        counts, origin.counts = origin.counts if origin.error is None else {}, new_counts()
        if self._skipper is not None:
            self._settling = origin
            self._skipper.settle(origin)
            self._settling = None
        if account := self._open.get(origin):
            account.counts.append(counts)
            account.is_settled = True
            self._take_settled()
        elif self._last is None:
            self._take(counts)
        elif self._last is origin:
            if origin.can_be_narrowed and (origin.error or counts or self._has_open_counts()):
                origin.has_surplus = True
                self._quota.pairs, self._last = self._before_giver, None
            else:
                self._take(counts)
                self._end()

    def close(self) -> None:
        with Counting(self._task_counts):
            add_counts(self._taken)

    def _note_pair(self, earlier: int) -> None:
        giver = self._settling or self._trail.current
        if giver is not self._giver:
            self._giver, self._before_giver = giver, earlier
        if self._quota.pairs == self._quota.most:
            self._last = giver

    def _finish_earlier(self) -> None:
        following = itertools.takewhile(lambda runner: not runner.is_passing_on, self._runners)
        for runner in reversed(list(following)):
            runner.flush()

    def _has_open_counts(self) -> bool:
        return any(origin.counts or any(its.counts) for origin, its in self._open.items())

    def _take_settled(self) -> None:
        while self._open and next(iter(self._open.values())).is_settled:
            origin, account = self._open.popitem(last=False)
            self._take(*account.counts)
            if origin is self._last:
                self._end()

    def _take(self, *counted: Counts) -> None:
        with Counting(self._taken):
            for counts in counted:
                add_counts(counts)

    def _end(self) -> None:
        self._task_counts.clear()
        self._meter.has_enough = True
        raise Enough
