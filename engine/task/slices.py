"""Reads a task's slices of the runs that earlier stages have left."""

import os
import sys
from collections.abc import Generator

from cartwheel.engine.progress import Meter
from cartwheel.engine.shuffle.merge import READ_BUFFER_BYTES
from cartwheel.engine.shuffle.run_file import DamagedRun, read_blocks, span_of
from cartwheel.model.execution.failures import RunsLost, TaskFailureError
from cartwheel.model.execution.task_protocol import Slice
from cartwheel.model.execution.tasks import KeyRange
from cartwheel.model.limits import KiB, MiB

_SMALL_SLICE_BYTES = 64 * KiB
_AHEAD_BYTES = 4 * MiB


def located(part: Slice, keys: KeyRange, meter: Meter) -> Slice:
    """Return the slice with its span."""
    if not part.is_whole_run:
        return part
    if (span := span_of(part.path, keys)) is None:
        raise TaskFailureError(RunsLost(f"the run of {part.run.attempt} is damaged", (part.run,)))
    meter.read_bytes += 1  # so that a search of many runs counts as progress
    return Slice(part.run, part.path, span.start, span.stop)


def blocks_of(part: Slice) -> Generator[bytes]:
    size = part.end - part.start
    try:
        with open(part.path, "rb", READ_BUFFER_BYTES) as file:
            # A merge takes a little of each slice in turn, and would wait for the disk each time.
            if size > _SMALL_SLICE_BYTES and sys.platform == "linux":
                ahead = min(size, _AHEAD_BYTES)
                os.posix_fadvise(file.fileno(), part.start, ahead, os.POSIX_FADV_WILLNEED)
            yield from read_blocks(file, part.start, part.end)
    except (DamagedRun, FileNotFoundError) as error:
        message = f"the run of {part.run.attempt} cannot be read: {error}"
        raise TaskFailureError(RunsLost(message, (part.run,))) from None
