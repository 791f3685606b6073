"""Merges any number of runs in bounded memory, with a bounded number of open files."""

import itertools
import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from typing import BinaryIO, NamedTuple

from cartwheel.engine.kernel import BlockWriter, Merger
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.shuffle.run_file import BUFFER_BYTES, RunWriter, read_blocks
from cartwheel.model.execution.tasks import KeyRange
from cartwheel.model.limits import LIMITS, KiB

# Small, so that strides pass it by, and a wide merge stays in the cache
READ_BUFFER_BYTES = 8 * KiB


class SortedRun(NamedTuple):
    """A run to merge. `blocks` opens its file only when it is first read."""

    blocks: Generator[bytes]
    largest_block: int
    size: int = 0


def scratch_opener(scratch: str) -> Callable[[], BinaryIO]:
    return lambda: tempfile.TemporaryFile(dir=scratch)


def write_blocks(file: BinaryIO, fill: Callable[[BlockWriter], None]) -> tuple[RunWriter, int]:
    """Let `fill` write records. Return the unfinished run, and how many there were."""
    run = RunWriter(file)
    blocks = BlockWriter(run.write_block)
    fill(blocks)
    blocks.flush()
    return run, blocks.records


def spill(scratch: str, fill: Callable[[BlockWriter], None]) -> SortedRun:
    """Write blocks to a scratch file, which is removed once they are being read back."""
    descriptor, path = tempfile.mkstemp(dir=scratch)
    with open(descriptor, "wb", BUFFER_BYTES) as file:
        run, _ = write_blocks(file, fill)

    def read_back() -> Generator[bytes]:
        with open(path, "rb", READ_BUFFER_BYTES) as file:
            os.unlink(path)
            yield from read_blocks(file, 0, run.size)

    return SortedRun(read_back(), run.largest_block, run.size)


def merger_of(runs: list[SortedRun], keys: KeyRange, grouping: Grouping, scratch: str) -> Merger:
    blocks: list[Iterator[bytes]] = [run.blocks for run in runs]
    return Merger(blocks, keys.low, keys.high, grouping, scratch_opener(scratch))


def few_enough(
    runs: list[SortedRun], keys: KeyRange, grouping: Grouping, memory: int, scratch: str
) -> list[SortedRun]:
    """Merge neighbours, which keeps values in input order, until one merge can take the rest."""
    while len(runs) > (most := _fan_in(runs, memory)):
        merged: list[SortedRun] = []
        taken = 0
        while len(runs) - taken > 1:
            excess = len(merged) + len(runs) - taken - most
            if excess <= 0:
                break
            neighbours = runs[taken : taken + min(excess + 1, most)]
            merged.append(spill(scratch, merger_of(neighbours, keys, grouping, scratch).copy_to))
            for run in neighbours:
                run.blocks.close()  # a merge stops at the end of its keys, with files still open
            taken += len(neighbours)
        runs = merged + runs[taken:]
    return runs


def _fan_in(runs: list[SortedRun], memory: int) -> int:
    """Return how many runs can be merged at once. A merge holds one block of each."""
    largest_first = sorted((run.largest_block for run in runs), reverse=True)
    fitting = sum(total <= memory for total in itertools.accumulate(largest_first))
    return min(max(fitting, 2), LIMITS.merge_runs)
