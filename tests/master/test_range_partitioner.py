import random
from collections import Counter

import pytest

from cartwheel.engine.kernel.keys import encode_key
from cartwheel.master.scheduler import range_partitioner
from cartwheel.master.scheduler.range_partitioner import pick_ranges
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskResult


def sampled(keys, size=None):
    return TaskResult(
        size or len(keys), 0, Samples.of([*map(encode_key, keys)]), {}, 0, 0, TaskMetrics()
    )


def range_of(key, ranges):
    encoded = encode_key(key)
    (number,) = [n for n, keys in enumerate(ranges) if keys.low <= encoded < keys.high]
    return number


def test_ranges_are_even_in_bytes_when_runs_are_not():
    runs = [sampled(range(1000), size=9000), sampled(range(1000, 2000), size=1000)]
    ranges = pick_ranges(runs, 10, pad=False)
    sizes = Counter()
    for key in range(2000):
        sizes[range_of(key, ranges)] += 9 if key < 1000 else 1
    assert len(sizes) == 10
    assert max(sizes.values()) < 1010


def test_a_hot_key_gets_a_range_of_its_own():
    ranges = pick_ranges([sampled([*range(0, 1000, 10), *[500] * 100])], 4, pad=False)
    assert len({range_of(key, ranges) for key in (499.9, 500, 500.1)}) == 3


@pytest.mark.parametrize("seed", range(20))
def test_there_are_as_many_ranges_as_keys_permit(seed):
    chance = random.Random(seed)
    keys = [int(chance.paretovariate(1)) for _ in range(60)]
    count = chance.randrange(1, 20)
    ranges = pick_ranges([sampled(keys)], count, pad=False)
    assert len({range_of(key, ranges) for key in keys}) == len(ranges) == min(count, len(set(keys)))
    assert len(pick_ranges([sampled(keys)], count, pad=True)) == count


def test_many_keys_with_a_long_prefix_are_cut_evenly(monkeypatch):
    monkeypatch.setattr(range_partitioner, "_KEYS_PER_SORT", 40)
    keys = [f"{'shared/' * 40}{number}" for number in range(1000)]
    random.Random(0).shuffle(keys)
    ranges = pick_ranges([sampled(keys[:500]), sampled(keys[500:])], 10, pad=False)
    assert list(Counter(range_of(key, ranges) for key in keys).values()) == [100] * 10


def test_a_warm_key_is_not_piled_on_a_range_that_is_half_full():
    keys = [*range(10_000), *[555.5] * 88]
    ranges = pick_ranges([sampled(keys)], 100, pad=False)
    assert max(Counter(range_of(key, ranges) for key in keys).values()) <= 105
