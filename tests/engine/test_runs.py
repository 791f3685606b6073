import os
import random
from itertools import pairwise
from pathlib import Path

import pytest

from cartwheel.engine.kernel import Mapper, Sink, read_pairs
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.kernel.keys import encode_key
from cartwheel.engine.shuffle import merge
from cartwheel.engine.shuffle.run_file import DamagedRun, Run, framed, read_blocks
from cartwheel.model.execution.tasks import ALL_KEYS, KeyRange
from cartwheel.model.limits import Limits


def write_run(pairs):
    with open("run", "wb") as file:
        merge.write_blocks(file, lambda writer: writer.add_pairs(pairs))[0].finish()


def pairs_in(keys):
    with open("run", "rb") as file:
        blocks = read_blocks(file, *Run(file).span(keys))
        return [pair for block in blocks for pair in read_pairs(block)]


def test_a_span_holds_its_keys_and_little_else():
    pairs = [(number // 100, "x" * 100) for number in range(5000)]  # each key spans blocks
    write_run(pairs)
    for low, high in pairwise([-1, 0, 1, 17, 18, 49, 50, 51]):
        found = pairs_in(KeyRange(encode_key(low), encode_key(high)))
        wanted = [pair for pair in pairs if low <= pair[0] < high]
        assert [pair for pair in found if low <= pair[0] < high] == wanted
        assert len(found) <= len(wanted) + 80


def test_samples_follow_bytes_and_not_keys():
    write_run([(number, "x" * (1000 if number < 100 else 1)) for number in range(1000)])
    with open("run", "rb") as file:
        run = Run(file)
        assert 88 <= sum(key < encode_key(100) for key in run.sample(100, seed=1)) <= 92
        assert run.sample(100, seed=1) == run.sample(100, seed=1) != run.sample(100, seed=2)


def test_a_large_value_is_read_a_few_times_however_many_sample_or_search(monkeypatch):
    write_run([(number, "x" * (4_000_000 if number == 490 else 1000)) for number in range(1000)])
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *place: sizes.append(place[1]) or pread(*place))
    with open("run", "rb") as file:
        assert Run(file).sample(200, seed=1).count(encode_key(490)) in (159, 160, 161)
        assert sum(size > 4_000_000 for size in sizes) == 1
        for low, high in pairwise(range(0, 1001, 10)):
            found = pairs_in(KeyRange(encode_key(low), encode_key(high)))
            assert set(range(low, high)) <= {key for key, _ in found}
    assert sum(size > 4_000_000 for size in sizes) <= 5


def test_damage_anywhere_is_caught_or_harmless():
    pairs = [(number, "x" * 200) for number in range(100)]
    write_run(pairs)
    whole, chance = Path("run").read_bytes(), random.Random(0)
    for offset in [*chance.sample(range(len(whole)), 200), *range(len(whole) - 80, len(whole))]:
        flipped = whole[:offset] + bytes([whole[offset] ^ 0x10]) + whole[offset + 1 :]
        for damaged in (whole[:offset], flipped):
            Path("run").write_bytes(damaged)
            try:
                found = pairs_in(ALL_KEYS)
            except DamagedRun:
                continue
            assert found == pairs
            assert offset > len(whole) - 80, "only an index entry that was not needed"


def test_only_whole_and_intact_blocks_are_joined(kernel):
    blocks = [b"a", b"eleven long", b"b" * 40]
    data, ends = b"".join(map(framed, blocks)), [0, 9, 28, 76]
    for at in range(len(data)):
        whole = sum(end <= at for end in ends[1:])
        expected = b"".join(blocks[:whole]), ends[whole]
        assert kernel.joined_blocks(data[:at]) == expected
        assert kernel.joined_blocks(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]) == expected
    assert kernel.joined_blocks(data + bytes(8)) == (b"".join(blocks), len(data))


def test_a_long_run_is_read_in_strides_and_its_damage_is_caught():
    pairs = [(number, "x" * (100_000 if number % 1000 == 7 else 500)) for number in range(5000)]
    write_run(pairs)
    assert pairs_in(ALL_KEYS) == pairs
    whole = Path("run").read_bytes()
    for offset in random.Random(0).sample(range(len(whole) * 9 // 10), 20):
        Path("run").write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
        with pytest.raises(DamagedRun):
            pairs_in(ALL_KEYS)


@pytest.mark.parametrize("count", [1, 3, 4, 5, 10, 28])
def test_merging_in_passes_keeps_input_order_and_leaves_nothing(count, monkeypatch):
    monkeypatch.setattr(merge, "LIMITS", Limits(merge_runs=3))
    runs = [merge.spill(".", lambda w, n=n: w.add("key", n)) for n in range(count)]
    found = []
    runs = merge.few_enough(runs, ALL_KEYS, Grouping(), 1 << 20, ".")
    assert len(runs) <= 3
    merger = merge.merger_of(runs, ALL_KEYS, Grouping(), ".")
    merger.reduce(lambda key, values: list(values), Mapper(lambda k, v: found.append(v), Sink()))
    assert found == [list(range(count))]
    assert os.listdir() == []
