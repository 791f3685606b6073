"""Feeds a map task its share of the first records of an input, for `--limit`.

All the input's files are one section, since a task cannot know how many records a file has.
"""

from dataclasses import replace
from typing import Any, cast

from cartwheel.engine.kernel import Sink
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.feed import Deliver, Enough, Feed, Place
from cartwheel.model.execution.portions import Portion, Rest, Sample


class SampleFeed(Feed):
    """`size` is the bytes of the whole input. Batches of rows count by their rows."""

    def __init__(
        self, sink: Sink, meter: Meter, size: int, sample: Sample, portion: Portion
    ) -> None:
        self._rows_left = sample.limit
        self._batch_rows = 0
        start = portion.start if isinstance(portion.start, int) else sample.start
        stop = portion.stop if isinstance(portion.stop, int) else sample.stop
        super().__init__(sink, meter, [size], Portion((0, start), (0, stop)))

    @property
    def begins_section(self) -> bool:
        """Whether the start of the file that is being opened is this task's."""
        return self._records >= self._start[1]

    def claim_rows(self, rows: int) -> int:
        self._batch_rows = min(rows, self._rows_left)
        self._rows_left -= self._batch_rows
        return self._batch_rows

    def offer(
        self, records: list[Any], size: int, deliver: Deliver, to_come: int | None = None
    ) -> None:
        super().offer(records, size, deliver, to_come or None)  # Other files may follow.
        if not self._rows_left:
            raise Enough

    def rest(self) -> Rest | None:
        if (rest := super().rest()) is None:
            return None
        return replace(rest, starts=tuple(cast(Place, start)[1] for start in rest.starts))

    def _expected_here(self) -> int:
        if self._to_come == 0:
            return min(self._records, self._end[1])
        to_come = max(self._to_come or 0, self._records_in(self._sizes[0] - self._bytes))
        if self._batch_rows:
            to_come = min(to_come, -(-self._rows_left // self._batch_rows))
        return min(self._records + to_come, self._end[1])
