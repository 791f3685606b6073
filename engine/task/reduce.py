"""The reduce side of a task: its slices, merged and sent through the user's function."""

import os
import sys
from collections.abc import Generator
from typing import Any

from cartwheel.engine.api.shuffle_spec import Reduction
from cartwheel.engine.api.user_function import emit_nothing
from cartwheel.engine.crash_marker import CrashMarker
from cartwheel.engine.errors import brief, type_name
from cartwheel.engine.kernel import Sink
from cartwheel.engine.progress import Meter
from cartwheel.engine.shuffle.merge import READ_BUFFER_BYTES, SortedRun, few_enough, merger_of
from cartwheel.engine.shuffle.run_file import DamagedRun, read_blocks
from cartwheel.model.execution.failures import RunsLost, TaskFailureError
from cartwheel.model.execution.results import GroupStats
from cartwheel.model.execution.task_protocol import LocalAssignment, Slice
from cartwheel.model.execution.tasks import Shuffle
from cartwheel.model.limits import KiB, MiB

_SMALL_SLICE_BYTES = 64 * KiB
_AHEAD_BYTES = 4 * MiB


def _read_ahead(descriptor: int, part: Slice) -> None:
    """Ask for read-ahead, since a merge takes a little of each slice in turn."""
    size = part.end - part.start
    if size > _SMALL_SLICE_BYTES and sys.platform == "linux":
        os.posix_fadvise(descriptor, part.start, min(size, _AHEAD_BYTES), os.POSIX_FADV_WILLNEED)


def blocks_of(part: Slice, meter: Meter) -> Generator[bytes]:
    try:
        with open(part.path, "rb", READ_BUFFER_BYTES) as file:
            _read_ahead(file.fileno(), part)
            for block in read_blocks(file, part.start, part.end):
                meter.read_bytes += len(block)
                yield block
    except (DamagedRun, FileNotFoundError) as error:
        message = f"the run of {part.run.attempt} cannot be read: {error}"
        raise TaskFailureError(RunsLost(message, (part.run,))) from None


def reduce_into(
    sink: Sink,
    reduction: Reduction,
    side_of_parent: tuple[int, ...],
    shuffle: Shuffle,
    memory: int,
    local: LocalAssignment,
    meter: Meter,
    crash_marker: CrashMarker | None,
) -> GroupStats:
    counts = zip(side_of_parent, shuffle.runs_per_parent, strict=True)
    side_of_slice = [side for side, count in counts for _ in range(count)]
    sides: list[list[SortedRun]] = [[] for _ in range(side_of_parent[-1] + 1)]
    for side, part in zip(side_of_slice, local.slices, strict=True):
        if part.end > part.start:
            sides[side].append(SortedRun(blocks_of(part, meter), part.run.largest_block))

    keys = shuffle.keys
    grouping = reduction.grouping
    sides = [
        few_enough(runs, keys, grouping, memory // len(sides), local.scratch) for runs in sides
    ]
    merger = merger_of([run for runs in sides for run in runs], keys, grouping, local.scratch)
    function, close = reduction.function.start() if reduction.function else (None, emit_nothing)
    if crash_marker is not None and function is not None:
        function = crash_marker.marking_keys(function)
    meter.tallies.append(lambda: merger.values)
    matches = 0
    first_keys: list[list[Any]] = []
    if function is not None and len(sides) > 1:
        matches, first_keys = merger.join(function, [len(runs) for runs in sides], sink)
    else:
        merger.reduce(function, sink)
    sink.add_pairs(close())
    key_types = tuple(_type_of(found[0]) if found else "" for found in first_keys)
    return GroupStats(
        merger.values, brief(merger.hottest_key), merger.hottest_values, matches, key_types
    )


def _type_of(key: object) -> str:
    return f"({', '.join(map(_type_of, key))})" if isinstance(key, tuple) else type_name(key)
