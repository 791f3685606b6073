"""Feeds a map task the records of its portion, and can stop after any of them.

A position is a section of the input (a range of a file, or a run) and a number of records within
it. Every format gives the same records each time, so a task reaches its start by reading past the
earlier ones of that section.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import Any, cast

from cartwheel.engine.counters import add_counts, count_into, new_counts
from cartwheel.engine.kernel import Sink
from cartwheel.engine.progress import Meter, Standing
from cartwheel.model.execution.portions import WHOLE, Portion, Rest
from cartwheel.model.limits import LIMITS

Place = tuple[int, int]
# Takes records from an iterator, until the sink is stopping. The first has that index in its list.
Deliver = Callable[[Iterator[Any], int], None]

# A task that has stopped counts the records ahead for a moment, to divide them evenly.
_COUNTING_S = 0.02
_COUNTING_SHARE = 0.02
_MOST_PASSING = 0.9


class Enough(BaseException):
    """Unwinds a task whose later records are not wanted."""


class Feed:
    """`sizes` are the bytes of each section. With `has_one_each`, each is one record."""

    def __init__(
        self,
        sink: Sink,
        meter: Meter,
        sizes: Sequence[int],
        portion: Portion = WHOLE,
        *,
        has_one_each: bool = False,
    ) -> None:
        self.sink = sink
        self.meter = meter
        self.bytes_in = 0
        self._sizes = sizes
        self._bytes_before = list(itertools.accumulate(sizes, initial=0))
        self._has_one_each = has_one_each
        self._start = cast(Place, portion.start or (0, 0))
        # Where the portion ends, and where this task does. They differ once it has stopped early.
        self._end = self._stop = cast(Place, portion.stop or (len(sizes), 0))
        self._section = self._start[0]
        # What has been read of that section, and how many records its format says are to come
        self._records = self._bytes = 0
        self._to_come: int | None = None
        self._all_records = self._all_bytes = self._taken = 0
        # The records that are being delivered, the number after their last, and those taken by then
        self._batch: tuple[Iterator[Any], int, int] | None = None
        self._made_at = self._reading_since = time.perf_counter()
        self._reading_s = self._counts_until = 0.0
        # What reading has counted belongs to the task that has the next record, and to no other.
        self._counted = new_counts()
        self._empty_rows = meter.empty_rows
        meter.follow(self)

    @property
    def begins_section(self) -> bool:
        """Whether the start of the section that is being read is this task's."""
        return (self._section, 0) >= self._start

    @property
    def has_stopped(self) -> bool:
        """Whether it has stopped early, and reads on only to divide the rest."""
        return self._stop < self._end

    def claim_rows(self, rows: int) -> int:
        """Return how many rows are wanted of a batch that is about to be offered as one record."""
        return rows

    def read(self, read_section: Callable[[int], None]) -> bool:
        """Have each section offer its records. Return whether the input's end is this task's."""
        has_end = False
        count_into(self._counted)
        try:
            for number in range(self._start[0], len(self._sizes)):
                self._section, self._records, self._bytes, self._to_come = number, 0, 0, None
                self._stop_if_asked(0)
                if (number, 0) >= self._stop:
                    return False
                read_section(number)
                has_end = self._settle_counts()
                unoffered = self._sizes[number] - self._bytes
                self._all_bytes += max(unoffered, 0)
                self.bytes_in += unoffered * has_end
                self._to_come = 0
                if self.has_stopped:
                    return False
        except Enough:
            return False
        finally:
            count_into(None)
        return has_end

    def offer(
        self, records: list[Any], size: int, deliver: Deliver, to_come: int | None = None
    ) -> None:
        """Take the section's next records, which took `size` bytes, and deliver those of ours."""
        self.meter.read_bytes += size + len(records)
        if not records:
            return
        now = time.perf_counter()
        self._reading_s += now - self._reading_since
        self._reading_since = now
        before = self._records
        self._stop_if_asked(before)
        self._settle_counts()
        self._records += len(records)
        self._all_records += len(records)
        self._bytes += size
        self._all_bytes += size
        self._to_come = to_come
        first = max(self._number_of(self._start), before)
        end = self._number_of(self._stop)
        if first < end:
            ours = (
                records if end - first == len(records) else records[first - before : end - before]
            )
            self._deliver(ours, first, first - before, deliver)
            stopped = self._number_of(self._stop) - before
            self.bytes_in += size * stopped // len(records) - size * (first - before) // len(
                records
            )
        reached = self._section, self._records
        is_counted = self.has_stopped and now > self._counts_until
        if reached >= self._end or is_counted or self.meter.has_enough:
            raise Enough

    def stop_early(self) -> None:
        self.sink.is_stopping = True

    def standing(self) -> Standing:
        number, taken, in_hand = self._records, self._taken, 0
        if batch := self._batch:
            unread = length_hint(batch[0])
            number, taken, in_hand = batch[1] - unread, batch[2] - unread, 1
        if self.has_stopped:
            number = self._stop[1]
        in_hand = min(max(self.meter.count_unfinished(), in_hand), taken)
        here = max(self._expected_here() - number, 0)
        waiting = here + self._expected_in(self._section + 1, self._end[0])
        waiting += self._end[1] * (self._end[0] > self._section)
        catch_up_s = (number + here / 2) * self._passing_s
        pieces = int(waiting / max(in_hand, 1))
        return Standing(taken - in_hand, in_hand, waiting, pieces, catch_up_s * (here > 0))

    def rest(self) -> Rest | None:
        """Return what is left of the portion, if the task has stopped early."""
        if self.meter.has_enough or not self.has_stopped:
            return None
        section, number = self._stop
        spans = {section: range(number, max(self._expected_here(), number + 1))}
        for later in range(section + 1, self._end[0] + 1):
            is_last = later == self._end[0]
            spans[later] = range(self._end[1] if is_last else self._expected_in(later, later + 1))
        total = sum(map(len, spans.values()))
        stride = -(-total // LIMITS.pieces_per_rest)
        starts: list[Place] = []
        passed = 0
        for section, span in spans.items():
            starts += ((section, number) for number in span[-passed % stride :: stride])
            passed += len(span)
        each_s = self.meter.seconds_each(self.standing())
        is_one_section = not any(itertools.islice(spans.values(), 1, None))
        passing = min(self._passing_s / each_s, _MOST_PASSING) if is_one_section and each_s else 0
        return Rest(tuple(starts), total / (total + self._taken), total * each_s, passing)

    @property
    def _passing_s(self) -> float:
        """How long it takes to read past one record."""
        return self._reading_s / max(self._all_records, 1)

    def _deliver(self, records: list[Any], first: int, index: int, deliver: Deliver) -> None:
        if not self._taken:
            self.meter.begin_work()
        unread = iter(records)
        self._batch = unread, first + len(records), self._taken + len(records)
        count_into(None)
        deliver(unread, index)
        count_into(self._counted)
        taken = len(records) - length_hint(unread)
        self._taken += taken
        self._batch = None
        self._reading_since = time.perf_counter()
        if taken < len(records):
            self._stop_if_asked(first + taken)

    def _stop_if_asked(self, number: int) -> None:
        """Stop before this record, once the task has taken at least one."""
        if self.sink.is_stopping and self._taken and (self._section, number) < self._stop:
            self._stop = self._section, number
            now = time.perf_counter()
            self._counts_until = now + _COUNTING_S + _COUNTING_SHARE * (now - self._made_at)

    def _settle_counts(self) -> bool:
        """Keep or drop what was counted since the last record. Return whether it was kept."""
        is_ours = self._start <= (self._section, self._records) < self._stop
        if is_ours:
            self._empty_rows = self.meter.empty_rows
            add_counts(self._counted)
        self.meter.empty_rows = self._empty_rows
        self._counted.clear()
        return is_ours

    def _number_of(self, place: Place) -> int:
        """Return how many of the records read from this section lie before the place."""
        if place[0] == self._section:
            return min(place[1], self._records)
        return self._records if place[0] > self._section else 0

    def _expected_here(self) -> int:
        """Estimate how many records this section has before the portion's end."""
        if self._section >= self._end[0]:
            is_read = self._to_come == 0
            return min(self._end[1], self._records) if is_read else self._end[1]
        if self._has_one_each:
            return 1
        if self._to_come is not None:
            return self._records + self._to_come
        return self._records + self._records_in(self._sizes[self._section] - self._bytes)

    def _expected_in(self, first: int, end: int) -> int:
        """Estimate the records of these unread sections."""
        if end <= first or self._has_one_each:
            return max(end - first, 0)
        return max(
            self._records_in(self._bytes_before[end] - self._bytes_before[first]), end - first
        )

    def _records_in(self, size: int) -> int:
        return max(size, 0) * self._all_records // self._all_bytes if self._all_bytes else 0
