"""Covers a stage's input, in order: with kept work where some fits, and with new tasks between."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from cartwheel.model.execution.plan import FileRange, Split
from cartwheel.model.execution.portions import Portion
from cartwheel.model.execution.reuse import Section, id_of
from cartwheel.model.execution.tasks import ALL_KEYS, KeyRange
from cartwheel.model.job.inputs import InputFile

# Up to this many new files get a task each, so that a change to one costs only its own work.
_FILES_APART = 100
# No cut leaves less than this share of a split at either end of a file.
_LEAST_SHARE = 1 / 16

# The number of a file, and a byte in it
_Offset = tuple[int, int]


class Stretch(NamedTuple):
    start: Any
    end: Any
    is_kept: bool


def stretches(start: Any, end: Any, kept: Iterable[tuple[Any, Any]]) -> Iterator[Stretch]:
    """Go from `start` to `end`. Where kept stretches begin, take that which leads furthest."""
    # For each start: how far kept work goes from there with no gap, and the first step's end
    best: dict[Any, tuple[Any, Any]] = {}
    for low, high in sorted(kept, reverse=True):
        way = best[high][0] if high in best else high, high
        best[low] = max(best.get(low, way), way)
    at = start
    for low, (_, high) in reversed(best.items()):
        if at <= low < high <= end:
            if at < low:
                yield Stretch(at, low, False)
            yield Stretch(low, high, True)
            at = high
    if at < end:
        yield Stretch(at, end, False)


def covering_ranges(fresh: Sequence[KeyRange], kept: Iterable[Portion]) -> list[KeyRange]:
    """Return the kept ranges of keys, and between them those of a fresh run."""
    fresh_cuts = [keys.low for keys in fresh]
    cuts = []
    for low, high, is_kept in stretches(
        ALL_KEYS.low, ALL_KEYS.high, ((portion.start, portion.stop) for portion in kept)
    ):
        cuts.append(low)
        if not is_kept:
            cuts += fresh_cuts[bisect_right(fresh_cuts, low) : bisect_left(fresh_cuts, high)]
    return [KeyRange(*ends) for ends in itertools.pairwise([*cuts, ALL_KEYS.high])]


def covering_portions(kept: Iterable[Portion]) -> list[Portion]:
    """Return the portions of a split or run, whose tasks may have been divided by time."""
    start, end = (0, None), (2, None)  # which sort around every (1, position)
    spans = (
        (start if one.start is None else (1, one.start), end if one.stop is None else (1, one.stop))
        for one in kept
    )
    return [Portion(low[1], high[1]) for low, high, _ in stretches(start, end, spans)]


class InputFiles:
    """The files that a stage reads."""

    def __init__(self, files: Sequence[InputFile], splittable: Sequence[bool]) -> None:
        self._files = files
        self._splittable = splittable
        self._ids = [id_of(file) for file in files]
        self._numbers = defaultdict(list)  # a file may be given twice
        for number, id in enumerate(self._ids):
            self._numbers[id].append(number)

    def stretches(self, kept: Iterable[tuple[Section, ...]]) -> list[Stretch]:
        found = (span for sections in kept for span in self._spans_of(sections))
        return list(stretches((0, 0), (len(self._files), 0), found))

    def unkept(self, found: Iterable[Stretch]) -> list[FileRange]:
        return [one for each in found if not each.is_kept for _, one in self._ranges_in(each)]

    def splits(self, found: Sequence[Stretch], shares: int, largest: int) -> Iterator[Split]:
        """Yield each kept stretch as it is. The others make so many equal shares of splits."""
        unkept = self.unkept(found)
        total = sum(one.end - one.start for one in unkept)
        share = max(math.ceil(total / shares), 1)
        least = 0
        if len(unkept) > _FILES_APART:
            least = min(max(total // _FILES_APART, 1), share, largest)
        passed = 0
        for stretch in found:
            if stretch.is_kept:
                yield Split(tuple(one for _, one in self._ranges_in(stretch)))
                continue
            group: list[FileRange] = []
            size = 0
            for number, whole in self._ranges_in(stretch):
                pieces = _cut(whole, passed, share, largest)
                for piece in pieces if self._splittable[number] else [whole]:
                    group.append(piece)
                    size += piece.end - piece.start
                    if size >= least or piece.end < whole.end:
                        yield Split(tuple(group))
                        group, size = [], 0
                passed += whole.end - whole.start
            if group:
                yield Split(tuple(group))

    def _spans_of(self, sections: tuple[Section, ...]) -> Iterator[tuple[_Offset, _Offset]]:
        """Yield each place where these sections still follow one another."""
        ids = [id for id, _, _ in sections]
        start, end = sections[0][1], sections[-1][2]
        for first in self._numbers.get(ids[0], ()):
            last = first + len(ids) - 1
            if self._ids[first : last + 1] == ids:
                yield (first, start), (last, end) if end < self._files[last].size else (last + 1, 0)

    def _ranges_in(self, stretch: Stretch) -> Iterator[tuple[int, FileRange]]:
        (first, start), (last, end) = stretch.start, stretch.end
        for number in range(first, last + bool(end)):
            file = self._files[number]
            ends = start if number == first else 0, end if number == last else file.size
            yield number, FileRange(file, *ends)


def _cut(whole: FileRange, passed: int, share: int, largest: int) -> Iterator[FileRange]:
    """Cut the range where shares end, if `passed` bytes came before it, and then to size."""
    margin = int(min(share, largest) * _LEAST_SHARE)
    cuts = range(whole.start + -passed % share, whole.end - margin, share)
    ends = [whole.start, *(cut for cut in cuts if cut > whole.start + margin), whole.end]
    for start, end in itertools.pairwise(ends):
        count = max(math.ceil((end - start - margin) / largest), 1)
        evenly = (start + (end - start) * number // count for number in range(count + 1))
        yield from (FileRange(whole.file, *pair) for pair in itertools.pairwise(evenly))
