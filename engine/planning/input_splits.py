"""Divides input files among map tasks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from cartwheel.model.execution.plan import FileRange, Split
from cartwheel.model.execution.portions import Sample
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.limits import LIMITS

# Each task of a sample lists all its files, and reads past the records before its own.
_SAMPLE_SPLITS = 64
_SAMPLE_FILES_LISTED = 250_000


def default_map_count(total_bytes: int, slots: int, memory: int) -> int:
    """Choose enough maps for whole waves of the slots, whose pairs are likely to fit in memory.

    Few large splits combine better and leave fewer runs to merge than many small ones.
    """
    largest = max(min(LIMITS.most_split_bytes, memory * 2 // 5), LIMITS.least_split_bytes)
    waves = math.ceil(total_bytes / (largest * slots))
    count = min(waves * slots, total_bytes // LIMITS.least_split_bytes, LIMITS.tasks_per_stage)
    return max(count, 1)


def plan_splits(
    files: Sequence[InputFile], count: int, is_splittable: Callable[[InputFile], bool]
) -> tuple[Split, ...]:
    """Return at most `count` splits of about equal size, in input order. Small files share one."""
    total = sum(file.size for file in files) or 1
    file_ranges: defaultdict[int, list[FileRange]] = defaultdict(list)
    before = 0
    for file in files:
        start = 0
        number = min(before * count // total, count - 1)
        # An empty file has no lines, but is a record for WholeFiles.
        if not file.size or number == (before + file.size - 1) * count // total:
            file_ranges[number].append(FileRange(file, 0, file.size))
            start = file.size
        while start < file.size:
            if is_splittable(file):
                number = (before + start) * count // total
                next_begins = -(-(number + 1) * total // count)
                end = min(next_begins - before, file.size)
            else:
                number = (before + file.size // 2) * count // total
                end = file.size
            file_ranges[number].append(FileRange(file, start, end))
            start = end
        before += file.size
    return tuple(Split(tuple(group)) for group in file_ranges.values()) or (Split(()),)


def plan_sample(
    files: Sequence[InputFile], limit: int, count: int, records: int
) -> tuple[Split, ...]:
    """Divide the first `limit` records among up to `count` splits. `records` is 0 if unknown.

    Only reading tells where a record is, so they are divided by number and not by bytes.
    """
    whole = tuple(FileRange(file, 0, file.size) for file in files)
    expected = min(records or limit, limit)
    most = min(_SAMPLE_SPLITS, _SAMPLE_FILES_LISTED // max(len(files), 1), expected)
    count = max(min(count, most), 1)
    starts = (expected * number // count for number in range(count))
    shares = itertools.pairwise([*starts, limit])
    return tuple(Split(whole, Sample(limit, start, stop)) for start, stop in shares)
