"""Feeds a reduce task the groups of its range of keys, and can stop between routing keys."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from cartwheel.engine.errors import brief, type_name
from cartwheel.engine.kernel import Sink
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.progress import Meter, Standing
from cartwheel.engine.shuffle.merge import SortedRun, few_enough, merger_of
from cartwheel.engine.task.slices import blocks_of
from cartwheel.model.execution.portions import Rest
from cartwheel.model.execution.results import GroupStats
from cartwheel.model.execution.task_protocol import LocalAssignment, Slice
from cartwheel.model.execution.tasks import Shuffle
from cartwheel.model.limits import LIMITS

# Below this pace, counting all the values costs about a hundredth of reducing them.
_SLOW_VALUES_PER_S = 200_000


class GroupFeed:
    """`sides` says which side of a join each of the shuffle's parents is."""

    def __init__(
        self,
        shuffle: Shuffle,
        sides: tuple[int, ...],
        grouping: Grouping,
        memory: int,
        hot_values: int | None,
        local: LocalAssignment,
        meter: Meter,
    ) -> None:
        self.bytes_in = sum(part.end - part.start for part in local.slices)
        self._keys = shuffle.keys
        self._grouping = grouping
        self._local = local
        self._meter = meter
        self._read_bytes = 0
        counts = zip(sides, shuffle.runs_per_parent, strict=True)
        side_of_slice = [side for side, count in counts for _ in range(count)]
        by_side: list[list[SortedRun]] = [[] for _ in range(sides[-1] + 1)]
        for side, part in zip(side_of_slice, local.slices, strict=True):
            if part.end > part.start:
                by_side[side].append(SortedRun(self._metered(part), part.run.largest_block))
        memory //= len(by_side)
        by_side = [
            few_enough(runs, self._keys, grouping, memory, local.scratch) for runs in by_side
        ]
        self._runs_per_side = [len(runs) for runs in by_side]
        self._runs = [run for runs in by_side for run in runs]
        self._merger = merger = merger_of(self._runs, self._keys, grouping, local.scratch)
        self._matches = 0
        self._hot_values = hot_values
        # Which key is being reduced, and how far into its values the function was last seen
        self._partly_read = 0, 0
        self._first_keys: list[list[Any]] = [[] for _ in by_side] if len(by_side) > 1 else []
        # Bytes tell little of a slow reduce, since small slices are read at once.
        self._all_values: int | None = None
        self._is_slow = self._is_stopping = False
        self._began_at = time.monotonic()
        meter.tallies.append(lambda: merger.values)
        meter.follow(self)

    def reduce(self, function: Callable[..., Any] | None, sink: Sink) -> Rest | None:
        """Reduce the groups. The merger pauses whenever another thread has asked for something."""
        merger = self._merger
        merger.on_hottest = self._note_hottest
        self._meter.begin_work()
        while True:
            if function is None or not self._first_keys:
                merger.reduce(function, sink)
            else:
                matches, found = merger.join(function, self._runs_per_side, sink)
                self._matches += matches
                self._first_keys = [a or b for a, b in zip(self._first_keys, found, strict=True)]
            if not merger.has_more or self._meter.has_enough:
                return None
            merger.is_stopping = False
            if self._is_stopping:
                if merger.is_between_routes():
                    return self._rest()
                merger.is_stopping = True
            if self._is_slow and self._all_values is None:
                self._all_values = sum(map(self._values_in, self._local.slices))

    def close(self) -> None:
        self._merger.on_hottest = None  # which refers back to this
        for run in self._runs:
            run.blocks.close()

    def stats(self) -> GroupStats:
        merger = self._merger
        key_types = tuple(_type_of(found[0]) if found else "" for found in self._first_keys)
        return GroupStats(merger.values, *self._meter.hottest, self._matches, key_types)

    def stop_early(self) -> None:
        self._is_stopping = True
        self._merger.is_stopping = True

    def standing(self) -> Standing:
        merger = self._merger
        values, keys = merger.values, max(merger.keys, 1)
        if self._all_values is not None:
            waiting = float(self._all_values - values)
        elif values < _SLOW_VALUES_PER_S * (time.monotonic() - self._began_at):
            self._is_slow = True
            merger.is_stopping = True
            waiting = self._expected_values() or 2 * values * merger.has_more
        else:
            waiting = self._expected_values()
        keys_in_hand = max(self._meter.count_unfinished(), 1)
        in_hand = min(merger.latest_values + (keys_in_hand - 1) * values / keys, values)
        if keys_in_hand == 1:
            in_hand = max(in_hand - self._read_of_latest(), 0)
        # Some of the keys ahead may be small, so two pieces are always worth a try.
        pieces = min(waiting, max(waiting * keys / max(values, 1), 2)) / keys_in_hand
        return Standing(values - in_hand, in_hand, waiting, int(pieces))

    def _note_hottest(self) -> None:
        values = self._merger.hottest_values
        self._meter.hottest = brief(self._merger.hottest_key), values
        # Its reduce may hold the GIL, and then no other report would go out.
        if self._hot_values is not None and values >= self._hot_values:
            self._meter.announce()

    def _read_of_latest(self) -> int:
        """Return how many values of the latest key count as reduced.

        A function that is found amid them is working through them. One that has read them all,
        as with `list(values)`, may have all its work ahead.
        """
        merger = self._merger
        key, read = merger.keys, merger.latest_read
        if read < merger.latest_values:
            self._partly_read = key, read
        return self._partly_read[1] if self._partly_read[0] == key else 0

    def _expected_values(self) -> float:
        unread = max(self.bytes_in - self._read_bytes, 0)
        return self._merger.values * unread / max(self._read_bytes, 1)

    def _rest(self) -> Rest:
        done = self._merger.values
        values, keys = self._merger.survey(LIMITS.pieces_per_rest)
        self._all_values = done + values
        # The start of a routing key sorts just before it, and so is as good a place to cut.
        cuts = {key[: LIMITS.sample_key_bytes] for key in keys}
        starts = keys[0], *sorted(cut for cut in cuts if cut > keys[0])
        share = values / (done + values)
        self.bytes_in = round(self.bytes_in * (1 - share))
        return Rest(starts, share, values * self._meter.seconds_each(self.standing()))

    def _values_in(self, part: Slice) -> int:
        with closing(blocks_of(part)) as blocks:
            alone = [SortedRun(blocks, part.run.largest_block)]
            return merger_of(alone, self._keys, self._grouping, self._local.scratch).survey(1)[0]

    def _metered(self, part: Slice) -> Generator[bytes]:
        with closing(blocks_of(part)) as blocks:
            for block in blocks:
                self._read_bytes += len(block)
                self._meter.read_bytes += len(block)
                yield block


def _type_of(key: object) -> str:
    return f"({', '.join(map(_type_of, key))})" if isinstance(key, tuple) else type_name(key)
