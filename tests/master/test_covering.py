"""Kept work and new tasks together cover a stage's input exactly once, and in order."""

import itertools
import random

import pytest

from cartwheel.master.scheduler.reuse.covering import InputFiles, covering_portions, covering_ranges
from cartwheel.master.scheduler.reuse.lookup import sections_of
from cartwheel.model.execution.portions import Portion
from cartwheel.model.execution.tasks import ALL_KEYS, KeyRange
from cartwheel.model.job.inputs import InputFile


def file(name, size):
    return InputFile(name, name, size, "", identity=name)


def splits_of(files, kept, shares, largest=10_000):
    inputs = InputFiles(files, [not one.source.endswith(".gz") for one in files])
    return list(inputs.splits(inputs.stretches(kept), shares, largest))


def bytes_of(ranges):
    """An empty file is still read once."""
    return [(one.source, at) for one, start, end in ranges for at in range(start, end) or [None]]


@pytest.mark.parametrize("seed", range(40))
def test_splits_cover_every_byte_once_and_a_second_job_finds_them_all(seed):
    chance = random.Random(seed)
    names = (f"{number}{chance.choice(['', '', '.gz'])}" for number in itertools.count())
    files, kept = [], set()
    for _ in range(8):
        for _ in range(chance.choice([1, 1, 3, 130])):
            new = file(next(names), chance.choice([0, 1, 7, 100]))
            files.insert(chance.randint(0, len(files)), chance.choice([new] * 9 + files[:1]))
        files = [one for one in files if chance.random() < 0.95] or files
        kept = {sections for sections in sorted(kept) if chance.random() < 0.9}
        splits = splits_of(files, kept, chance.randint(1, 9), chance.choice([30, 9999]))
        ranges = [(one.file, one.start, one.end) for split in splits for one in split.file_ranges]
        assert bytes_of(ranges) == bytes_of((one, 0, one.size) for one in files)
        assert all(end - start == f.size for f, start, end in ranges if f.source.endswith(".gz"))
        kept |= set(map(sections_of, splits))
        assert set(map(sections_of, splits_of(files, kept, 5))) <= kept


def test_one_new_file_is_shared_among_the_slots():
    old = [file(str(day), 2000) for day in range(30)]
    kept = set(map(sections_of, splits_of(old, [], 6)))
    assert len(kept) == 30
    new = [one for one in splits_of([*old, file("new", 2000)], kept, 4) if one.size < 2000]
    assert [sections_of(one) for one in new] == [
        (("new", at, at + 500),) for at in range(0, 2000, 500)
    ]


def test_gaps_between_kept_portions_become_tasks():
    kept = [Portion(None, (0, 5)), Portion(None, (0, 2)), Portion((0, 2), (0, 9))]
    assert covering_portions([*kept, Portion((1, 0), (1, 4))]) == [
        Portion(None, (0, 2)),
        Portion((0, 2), (0, 9)),
        Portion((0, 9), (1, 0)),
        Portion((1, 0), (1, 4)),
        Portion((1, 4), None),
    ]
    assert covering_portions([]) == [Portion()]


def test_keys_that_are_not_kept_are_cut_as_in_a_fresh_run():
    def ranges(*cuts):
        return [KeyRange(*ends) for ends in itertools.pairwise([b"", *cuts, ALL_KEYS.high])]

    fresh = ranges(b"c", b"f", b"k")
    assert covering_ranges(fresh, []) == fresh
    assert covering_ranges(fresh, [Portion(b"d", b"g")]) == ranges(b"c", b"d", b"g", b"k")
