"""Reads a task's input into its maps: records of files, groups of a shuffle, or stored pairs."""

import functools
import io
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from operator import length_hint
from typing import Any, NamedTuple

from cartwheel.engine.crash_marker import CrashMarker
from cartwheel.engine.errors import note_pair
from cartwheel.engine.kernel import Mapper, Sink, read_pairs
from cartwheel.engine.origins import Origin
from cartwheel.engine.program import Program
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.base import Reader
from cartwheel.engine.readers.feed import Enough, Feed
from cartwheel.engine.readers.input_stream import Fetch, Opener
from cartwheel.engine.shuffle.run_file import read_blocks
from cartwheel.engine.task.groups import GroupFeed
from cartwheel.engine.task.map_chain import MapChain
from cartwheel.engine.task.quota import Ledger
from cartwheel.engine.task.slices import blocks_of
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.portions import Rest
from cartwheel.model.execution.results import GroupStats, Reject, Rejects
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import Shuffle, StageTask


class Reading(NamedTuple):
    """What a task has read, and what it has handed back."""

    size: int
    rest: Rest | None
    groups: GroupStats | None = None
    # As in `Rejects`
    last_line: int = 0
    last_origin: int = 0

    def rejects(self, maps: MapChain) -> Rejects:
        records = maps.skipper.rejects() if maps.skipper else ()
        return Rejects(records, self.last_line, self.last_origin)


def read_input(
    maps: MapChain,
    program: Program,
    task: StageTask,
    local: LocalAssignment,
    meter: Meter,
    fetch: Fetch,
) -> Reading:
    marker = None
    if task.uses_crash_marker:
        marker = CrashMarker(local.crash_marker, lambda: meter.count_unfinished() > 0)
        maps.trail.mark = marker.mark_exactly
    if (pairs := program.pairs) is not None:
        blocks = read_blocks(io.BytesIO(pairs), 0, len(pairs))
        reading = _stored_pairs(maps, [(len(pairs), blocks)], program, task, meter, marker)
    elif isinstance(task.source, Split):
        sample = task.source.sample
        opener = Opener(fetch, task.not_visible, local.scratch, program.items)
        reader = Reader(
            program.format(),
            program.encoding,
            opener,
            _admitting(maps, maps.open_ledger()),
            meter,
            maps.trail,
            maps.skipper,
            marker,
            is_lazy=task.quota is not None or sample is not None,
        )
        feed, last_line, last_origin = reader.read(task.source.file_ranges, task.portion, sample)
        reading = Reading(feed.bytes_in, feed.rest(), None, last_line, last_origin)
    elif program.incoming is None:
        runs = [(part.end - part.start, blocks_of(part)) for part in local.slices]
        reading = _stored_pairs(maps, runs, program, task, meter, marker)
    else:
        reading = _reduce(maps, program, task, local, meter, marker)
    if marker is not None:
        marker.mark("after its last record")
    return reading


def _admitting(maps: MapChain, ledger: Ledger | None) -> Sink:
    """Return the sink that the task's input goes into."""
    return Mapper(functools.partial(ledger.admit, maps.sink.add), Sink()) if ledger else maps.sink


def _marking(sink: Sink, marker: CrashMarker | None) -> Sink:
    return Mapper(marker.marking_keys(lambda *pair: [pair]), sink) if marker else sink


def _stored_pairs(
    maps: MapChain,
    runs: Sequence[tuple[int, Generator[bytes]]],
    program: Program,
    task: StageTask,
    meter: Meter,
    marker: CrashMarker | None,
) -> Reading:
    """`runs` has the size and the blocks of each."""
    sink = _marking(_admitting(maps, maps.open_ledger()), marker)
    if maps.skipper is not None:
        sink = Mapper(_skipping(maps, sink, program.follows_reading), Sink())
    feed = Feed(sink, meter, [size for size, _ in runs], task.portion)

    def deliver(pairs: list[tuple[Any, Any]], unread: Iterator[Any], first: int) -> None:
        end = first + length_hint(unread)
        try:
            sink.add_stored(unread)
        except BaseException as error:
            note_pair(error, *pairs[end - 1 - length_hint(unread)])
            raise

    def read_run(number: int) -> None:
        with closing(runs[number][1]) as blocks:
            for block in blocks:
                pairs = read_pairs(block)
                feed.offer(pairs, len(block), functools.partial(deliver, pairs))

    feed.read(read_run)
    return Reading(feed.bytes_in, feed.rest())


def _skipping(maps: MapChain, sink: Sink, source: str) -> Callable[[Any, Any], None]:
    def attempt(key: Any, value: Any) -> None:
        text = repr((key, value))  # now, since the map may change the value
        origin = Origin(reject=lambda error: Reject(source, "", 0, 0, error, text))
        maps.trail.run(origin, sink.add, key, value)

    return attempt


def _reduce(
    maps: MapChain,
    program: Program,
    task: StageTask,
    local: LocalAssignment,
    meter: Meter,
    marker: CrashMarker | None,
) -> Reading:
    assert program.incoming is not None
    assert isinstance(task.source, Shuffle)
    reduction = program.incoming()
    if reduction.function is None:
        function, sink = None, _marking(_admitting(maps, maps.open_ledger()), marker)
    else:
        function, sink = maps.reducing_by(reduction.function, program.incoming), maps.sink
        if ledger := maps.open_ledger():
            function = ledger.admitting_keys(function, sink)
        function = marker.marking_keys(function) if marker else function
    # A built-in reducer is done with a key at once.
    hot_values = task.hot_values if function else None
    memory = task.options.memory
    feed = GroupFeed(
        task.source, program.sides, reduction.grouping, memory, hot_values, local, meter
    )
    rest = None
    with closing(feed), suppress(Enough):
        try:
            rest = feed.reduce(function, sink)
        except Exception as error:
            maps.trail.catch_up(error)
            raise
    return Reading(feed.bytes_in, rest, feed.stats())
