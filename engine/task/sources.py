"""Reads a task's input into a sink: records of files, groups of a shuffle, or stored pairs."""

import io
import os
import sys
from collections.abc import Generator, Iterable, Iterator
from operator import length_hint
from typing import Any

from cartwheel.engine.crash_marker import CrashMarker
from cartwheel.engine.errors import brief, note_key, note_place, type_name
from cartwheel.engine.kernel import Mapper, Sink, read_pairs
from cartwheel.engine.program import Program
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.bad_records import Skipper
from cartwheel.engine.readers.base import Reader
from cartwheel.engine.readers.input_stream import Fetch, Opener
from cartwheel.engine.shuffle.merge import READ_BUFFER_BYTES, SortedRun, few_enough, merger_of
from cartwheel.engine.shuffle.run_file import DamagedRun, read_blocks
from cartwheel.model.execution.failures import RunsLost, TaskFailureError
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.results import GroupStats, Rejects
from cartwheel.model.execution.task_protocol import LocalAssignment, Slice
from cartwheel.model.execution.tasks import Shuffle, StageTask
from cartwheel.model.limits import KiB, MiB

_SMALL_SLICE_BYTES = 64 * KiB
_AHEAD_BYTES = 4 * MiB


def read_input(
    sink: Sink,
    program: Program,
    task: StageTask,
    local: LocalAssignment,
    meter: Meter,
    fetch: Fetch,
    skipper: Skipper | None,
) -> tuple[GroupStats | None, Rejects]:
    groups = None
    rejects = Rejects()
    marker = CrashMarker(local.crash_marker) if task.uses_crash_marker else None
    if program.pairs is not None:
        blocks = read_blocks(io.BytesIO(program.pairs), 0, len(program.pairs))
        _add_stored_pairs(_marking(sink, marker), blocks)
    elif isinstance(task.source, Split):
        meter.total_bytes = task.source.size
        opener = Opener(fetch, task.not_visible)
        reader = Reader(program.format(), program.encoding, opener, sink, meter, skipper, marker)
        rejects = reader.read(task.source.file_ranges)
    else:
        meter.total_bytes = sum(part.end - part.start for part in local.slices)
        if program.incoming is not None:
            groups = _reduce(sink, program, task, local, meter, marker)
        else:
            for part in local.slices:
                _add_stored_pairs(_marking(sink, marker), _blocks_of(part, meter))
    if marker is not None:
        marker.mark("after its last record")
    return groups, rejects


def _marking(sink: Sink, marker: CrashMarker | None) -> Sink:
    return Mapper(marker.marking_keys(lambda *pair: [pair]), sink) if marker else sink


def _add_stored_pairs(sink: Sink, blocks: Iterable[bytes]) -> None:
    for pairs in map(read_pairs, blocks):
        unread: Iterator[tuple[Any, Any]] = iter(pairs)
        try:
            sink.add_pairs(unread)
        except BaseException as error:
            key, value = pairs[-1 - length_hint(unread)]
            if key == ():  # which all the rows of a table have
                note_place(error, f"at the row {brief(value)}")
            note_key(error, key)
            raise


def _blocks_of(part: Slice, meter: Meter) -> Generator[bytes]:
    size = part.end - part.start
    try:
        with open(part.path, "rb", READ_BUFFER_BYTES) as file:
            # A merge takes a little of each slice in turn, and would wait for the disk each time.
            if size > _SMALL_SLICE_BYTES and sys.platform == "linux":
                ahead = min(size, _AHEAD_BYTES)
                os.posix_fadvise(file.fileno(), part.start, ahead, os.POSIX_FADV_WILLNEED)
            for block in read_blocks(file, part.start, part.end):
                meter.read_bytes += len(block)
                yield block
    except (DamagedRun, FileNotFoundError) as error:
        message = f"the run of {part.run.attempt} cannot be read: {error}"
        raise TaskFailureError(RunsLost(message, (part.run,))) from None


def _reduce(
    sink: Sink,
    program: Program,
    task: StageTask,
    local: LocalAssignment,
    meter: Meter,
    marker: CrashMarker | None,
) -> GroupStats:
    assert program.incoming is not None
    assert isinstance(task.source, Shuffle)
    reduction = program.incoming()
    counts = zip(program.sides, task.source.runs_per_parent, strict=True)
    side_of_slice = [side for side, count in counts for _ in range(count)]
    sides: list[list[SortedRun]] = [[] for _ in range(program.sides[-1] + 1)]
    for side, part in zip(side_of_slice, local.slices, strict=True):
        if part.end > part.start:
            sides[side].append(SortedRun(_blocks_of(part, meter), part.run.largest_block))

    keys = task.source.keys
    grouping = reduction.grouping
    memory = task.options.memory // len(sides)
    sides = [few_enough(runs, keys, grouping, memory, local.scratch) for runs in sides]
    merger = merger_of([run for runs in sides for run in runs], keys, grouping, local.scratch)
    meter.tallies.append(lambda: merger.values)
    matches = 0
    first_keys: list[list[Any]] = []
    if reduction.function is None:
        merger.reduce(None, _marking(sink, marker))
    else:
        function, close = reduction.function.start()
        function = marker.marking_keys(function) if marker else function
        if len(sides) > 1:
            matches, first_keys = merger.join(function, [len(runs) for runs in sides], sink)
        else:
            merger.reduce(function, sink)
        sink.add_pairs(close())
    key_types = tuple(_type_of(found[0]) if found else "" for found in first_keys)
    hottest_key = brief(merger.hottest_key)
    return GroupStats(merger.values, hottest_key, merger.hottest_values, matches, key_types)


def _type_of(key: object) -> str:
    return f"({', '.join(map(_type_of, key))})" if isinstance(key, tuple) else type_name(key)
