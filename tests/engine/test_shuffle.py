"""Whole shuffles through each kernel, against a model that knows nothing of bytes."""

import gc
import io
import math
import pickle
import random
import sys
import tracemalloc
import zlib
from collections.abc import Sequence
from datetime import timedelta
from decimal import MAX_PREC, ROUND_UP, Decimal, localcontext
from fractions import Fraction
from uuid import UUID

import numpy as np
import pytest

from cartwheel import Count, Max, Mean, Min, Sum, Top
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import native, reference
from cartwheel.engine.kernel.grouping import Grouping
from tests.engine import generators
from tests.engine.generators import order_of
from tests.engine.shuffling import Ends, grouping_of, mapped, merger, modelled, shuffle


def random_pairs(chance, make_value):
    keys = [generators.key(chance) for _ in range(chance.choice([3, 20, 200]))]
    return [(chance.choice(keys), make_value(chance)) for _ in range(300)]


def listed(key, values):
    return list(values)


def route(key):
    return -order_of(key)[0] % 3 / 2


def exact(values, divisor=None):
    total = sum(map(Fraction, values)) / (divisor or 1)
    if any(isinstance(value, float) for value in values):
        return float(total)
    if any(isinstance(value, Fraction) for value in values):
        return total
    return float(total) if divisor else int(total)


def exact_decimal(values):
    with localcontext(prec=MAX_PREC):
        whole = sum(value for value in values if isinstance(value, int))
        first, *others = [value for value in values if isinstance(value, Decimal)] or [whole]
        return (
            sum(others, first) + whole if whole and type(first) is Decimal else sum(others, first)
        )


@pytest.fixture(
    params=[(native, native), (reference, reference), (native, reference), (reference, native)],
    ids=["native", "reference", "native-to-reference", "reference-to-native"],
)
def check(request):
    mapping, reducing = request.param

    def check(chance, pairs, grouping, function, expected):
        results = shuffle(
            mapping, pairs, grouping, function, chance=chance, reducing_kernel=reducing
        )
        assert list(map(repr, results)) == list(map(repr, expected))

    return check


@pytest.fixture(params=range(8))
def chance(request):
    return random.Random(request.param)


def test_groups_come_in_key_order_with_values_in_input_order(check, chance):
    pairs = random_pairs(chance, generators.value)
    check(chance, pairs, Grouping(), listed, modelled(pairs, list))


def test_partition_orders_by_routing_key_first(check, chance):
    pairs = random_pairs(chance, generators.value)
    check(chance, pairs, Grouping(partition=route), listed, modelled(pairs, list, route))


def test_sorted_values_keep_ties_and_the_first_spelling_of_the_key(check, chance):
    pairs = random_pairs(chance, lambda chance: (generators.key(chance), chance.random()))
    expected = modelled(pairs, lambda values: sorted(values, key=lambda v: order_of(v[0])), route)
    check(chance, pairs, Grouping(route, value_order=lambda value: value[0]), listed, expected)


def test_combine_sees_neighbouring_values_in_order(check, chance):
    def join(key, values):
        return "".join(values)

    pairs = random_pairs(chance, generators.text)
    check(chance, pairs, Grouping(combine=join), join, modelled(pairs, "".join))


@pytest.mark.parametrize(
    ("reducer", "make_value", "model"),
    [
        (Count, generators.value, len),
        (Sum, generators.number, exact),
        (Sum, lambda chance: chance.uniform(-1, 1) * 10 ** chance.randrange(30), math.fsum),
        (Sum, lambda chance: chance.choice([1, -1, 2**62, -(2**62)]), sum),
        (Sum, generators.amount, exact_decimal),
        (Mean, generators.number, lambda values: exact(values, len(values))),
        (Min, generators.key, lambda values: min(values, key=order_of)),
        (Max, generators.key, lambda values: max(values, key=order_of)),
        (Top(3), generators.key, lambda values: sorted(values, key=order_of, reverse=True)[:3]),
        (Top(50, len), generators.text, lambda values: sorted(values, key=len, reverse=True)[:50]),
    ],
)
def test_built_in_reducers(check, chance, reducer, make_value, model):
    pairs = random_pairs(chance, make_value)
    expected = modelled(pairs, model)
    check(chance, pairs, grouping_of(reducer), None, expected)
    assert repr(modelled(pairs, lambda values: reducer(None, values))) == repr(expected)


@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([0.1] * 10, 1.0),
        ([1e308, 1e308, -1e308], 1e308),
        ([1.7e308, 1.7e308], math.inf),
        ([math.inf, 1.0, -math.inf], math.nan),
        ([2**53, 1, 1.0], 2.0**53 + 2),
        ([-0.0], 0.0),
        ([True, True], 2),
        ([1, -1], 0),
        ([Decimal("1e30"), Decimal("0.10"), Decimal("-1e30")], Decimal("0.10")),
        ([Decimal("1.10")], Decimal("1.10")),
        ([Decimal("1.10"), Decimal("-1.1")], Decimal("0.00")),
        ([Decimal("-0"), Decimal("-0.0")], Decimal("-0.0")),
        ([Decimal("1E+3"), Decimal("2E+3")], Decimal("3E+3")),
        ([Decimal(10**38 - 1)] * 3, Decimal(3 * 10**38 - 3)),
        ([Decimal(1), Decimal("Infinity")], Decimal("Infinity")),
        ([timedelta(1), timedelta(2)], timedelta(3)),
    ],
)
def test_sums_are_exact(kernel, chance, values, total):
    pairs = [("key", value) for value in values]
    assert repr(shuffle(kernel, pairs, grouping_of(Sum), chance=chance)) == repr([("key", total)])


@pytest.mark.parametrize(
    ("values", "mean"),
    [
        (["1.10", "1.30"], "1.20"),
        (["1", "0", "0"], "0." + "3" * 28),
        (["1" * 38] * 2, "1" * 38),
    ],
)
def test_a_mean_of_decimals_does_not_depend_on_the_context(kernel, values, mean):
    with localcontext(prec=2, rounding=ROUND_UP, capitals=0):
        ((_, found),) = shuffle(kernel, [(0, Decimal(text)) for text in values], grouping_of(Mean))
    assert str(found) == mean


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1"], "got the str '1'"),
        ([Decimal(1), 0.5], "Decimals cannot"),
        ([Decimal(1), Decimal("1E+999999999")], "exponents may be at most 1000000"),
    ],
)
def test_sum_refuses_what_it_cannot_add(kernel, values, message):
    with pytest.raises(PluginError, match=message):
        shuffle(kernel, [("key", value) for value in values], grouping_of(Sum))


@pytest.mark.parametrize(
    ("reducer", "result"), [(Sum, 150_000 * 149_999 / 2), (Top(2), [149_999.0, 149_998.0])]
)
def test_a_fold_outgrows_its_buffer(kernel, reducer, result):
    pairs = [("key", float(number)) for number in range(150_000)]
    assert shuffle(kernel, pairs, grouping_of(reducer)) == [("key", result)]


@pytest.mark.parametrize("count", [3, 3000], ids=["in memory", "on disk"])
def test_values_is_a_read_only_sequence(kernel, count):
    expected = [[number, "x" * 1000] for number in range(count)]
    ((_, values),) = shuffle(kernel, [(1, value) for value in expected], Grouping(), lambda _, v: v)
    values[0].append("changed")
    assert isinstance(values, Sequence)
    assert len(values) == count
    assert values == list(values) == expected == pickle.loads(pickle.dumps(values))
    for index in (-1, 1, slice(None, None, -2)):
        assert values[index] == expected[index]
    assert values.index(expected[2]) == 2
    with pytest.raises(IndexError):
        values[count]
    with pytest.raises(AttributeError, match=r"use sorted\(values\)"):
        values.sort()


def test_keys_as_large_as_a_record_that_differ_only_at_the_end():
    stem = "k" * ((64 << 20) - 1)
    pairs = [(stem + "b", 1), (stem + "a", 2), (stem + "b", 3)]
    results = shuffle(native, pairs, Grouping(), listed)
    assert [(len(key), key[-1], values) for key, values in results] == [
        (64 << 20, "a", [2]),
        (64 << 20, "b", [1, 3]),
    ]


def test_many_keys_that_are_prefixes_of_each_other():
    pairs = [("a" * length, length) for length in random.Random(0).sample(range(3000), 3000)]
    assert shuffle(native, pairs, grouping_of(Sum)) == sorted(pairs)


def test_the_native_kernel_leaks_no_objects():
    pairs = random_pairs(random.Random(0), generators.key)
    values = random_pairs(random.Random(0), generators.value)
    # Other tests' threads allocate too.
    ours = [tracemalloc.Filter(True, __file__, all_frames=True)]

    def blocks_held_after_work():
        for _ in range(2):
            shuffle(native, pairs, Grouping(route), lambda key, values: [*values, values[-1]])
            shuffle(native, values, Grouping(), lambda key, values: [*values, values[-1]])
            shuffle(native, pairs, grouping_of(Top(2)))
            shuffle(native, pairs, grouping_of(Ends(1)))
        # It keeps the names that C code looked up, in slots that depend on their addresses.
        sys._clear_type_cache()
        gc.collect()
        return len(tracemalloc.take_snapshot().filter_traces(ours).traces)

    tracemalloc.start(12)
    try:
        before = blocks_held_after_work()
        assert blocks_held_after_work() - before < 50
    finally:
        tracemalloc.stop()


def test_the_native_kernel_leaks_no_references_over_ten_million_records():
    word, number, items = "word" * 2, 10**10, [1.5]
    pairs = [(word, number), ((word, number), number), (number, number)] * 33_334

    def held():
        sys._clear_type_cache()
        gc.collect()
        return [sys.getrefcount(item) for item in (word, number, items, items[0], pairs[0])]

    before, records = held(), 0
    for grouping, function, batch in [
        *[(grouping_of(Sum), None, pairs)] * 80,
        *[(Grouping(), lambda key, values: sum(values), pairs)] * 19,
        (Grouping(), lambda key, values: len(list(values)), [(word, items)] * 100_000),
    ]:
        assert shuffle(native, batch, grouping, function)
        records += len(batch)
    del batch
    assert held() == before
    assert records > 10_000_000


@pytest.mark.parametrize("seed", range(5))
def test_the_native_kernel_survives_malformed_blocks(seed):
    chance = random.Random(seed)
    # A damaged pickle may do anything, so these have none.
    typed = [generators.moment, generators.clock, generators.decimal, lambda _: UUID(int=5)]
    keys = [(generators.text(chance), n / 2, chance.choice(typed)(chance)) for n in range(20)]
    pairs = [(key, [timedelta(1), "v", {"a": (), 1: {key[0]}}, np.ones(1)]) for key in keys]
    (block,) = mapped(native, pairs, Grouping(), 1 << 20)
    refused = 0
    for _ in range(2000):
        cut = block[: chance.randrange(1, len(block))]
        damaged = cut + chance.randbytes(1) + block[len(cut) + 1 :] * chance.randrange(2)
        try:
            native.read_pairs(damaged)
        except Exception:
            refused += 1
    assert 0 < refused < 2000


def test_combine_may_return_none_only_for_none(kernel):
    forgetful = Grouping(combine=lambda key, values: None)
    assert shuffle(kernel, [(1, None), (1, None)], forgetful, listed) == [(1, [None])]
    with pytest.raises(PluginError, match="Combine returned None"):
        shuffle(kernel, [(1, 2), (1, 3)], forgetful, listed)


@pytest.mark.parametrize("reducer", [Sum, Mean])
@pytest.mark.parametrize("kind", [float, np.float32, int])
def test_arrays_are_summed_exactly_element_by_element(kernel, chance, reducer, kind):
    def element():
        if kind is int:
            return chance.choice([1, -7, 2**61])
        odd = [math.inf, math.nan, 1e300, -1e300, 5e-324] if kind is float else [math.inf]
        usual = chance.uniform(-1, 1) * 10.0 ** chance.randrange(-30, 30)
        return chance.choice(odd) if chance.random() < 0.01 else usual

    arrays = [np.array([element() for _ in range(6)], kind).reshape(2, 3) for _ in range(80)]
    ((_, total),) = shuffle(
        kernel, [(0, array) for array in arrays], grouping_of(reducer), chance=chance
    )
    columns = zip(*(array.ravel().tolist() for array in arrays), strict=True)
    assert total.shape == (2, 3)
    assert repr(total.ravel().tolist()) == repr([reducer(0, column) for column in columns])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([np.ones(2), np.ones(1)], "different shapes"),
        ([np.ones(2), 1], "single numbers"),
        ([np.array(["a"])], "ints or floats"),
    ],
)
def test_arrays_that_cannot_be_summed(kernel, values, message):
    with pytest.raises(PluginError, match=message):
        shuffle(kernel, [(0, value) for value in values], grouping_of(Sum))


def test_joins(kernel, chance):
    keys = [generators.key(chance) for _ in range(60)]
    sides = [[(chance.choice(keys), chance.random()) for _ in range(size)] for size in (50, 0, 80)]
    runs = [
        mapped(kernel, part, Grouping(), 1 << 20)
        for side in sides
        for part in (side[:20], side[20:])
    ]
    found = []
    sink = kernel.Mapper(lambda key, value: found.append((key, value)), kernel.Sink())
    joining = merger(kernel, runs, Grouping())
    matches, first_keys = joining.join(
        lambda key, *values: list(map(list, values)), [2, 2, 2], sink
    )

    tagged = [(key, (side, value)) for side, pairs in enumerate(sides) for key, value in pairs]
    expected = modelled(
        tagged, lambda values: [[v for s, v in values if s == side] for side in range(3)]
    )
    assert repr(found) == repr(expected)
    assert matches == sum(bool(values[0] and values[2]) for _, values in expected)
    assert list(map(len, first_keys)) == [1, 0, 1]
    assert joining.values == 130
    assert joining.hottest_values == max(sum(map(len, values)) for _, values in expected)


@pytest.mark.parametrize("size", [*range(20), 100_003])
def test_the_checksum_is_zlibs(size):
    data = random.Random(size).randbytes(size)
    assert native.crc32(data) == zlib.crc32(data)
    for given in (data, memoryview(data)):
        assert native.crc32(given, 2**32 - 5) == zlib.crc32(data, 2**32 - 5)


@pytest.mark.parametrize("grouping", [grouping_of(Sum), Grouping(route, aggregator=Sum)])
def test_folded_rows_are_written_alike_whether_or_not_keys_are_decoded(chance, grouping):
    letters = "ab\t\n\\\0\x01é\ud7ff"

    def make_key(depth=0):
        if depth < 2 and chance.random() < 0.3:
            return tuple(make_key(depth + 1) for _ in range(chance.randrange(3)))
        text = "".join(chance.choices(letters, [30, 30, *[1] * 7], k=chance.randrange(20)))
        return chance.choice([text, text, text, text, len(text), 1.0, None])

    pairs = [(make_key(), 1) for _ in range(1000)]
    results = []
    for kernel in (native, reference):
        writer = kernel.TextWriter((text := io.BytesIO()).write, True)
        merging = merger(kernel, [mapped(kernel, pairs, grouping, 1 << 26)], grouping)
        merging.reduce(None, writer)
        writer.flush()
        results.append((text.getvalue(), writer.added, merging.values, merging.hottest_key))
    assert results[0] == results[1]


def test_a_folded_key_that_is_not_utf8_is_refused(kernel):
    run = mapped(kernel, [("a", 1), ("b\udc80", 1)], grouping := grouping_of(Sum), 1 << 26)
    with pytest.raises(PluginError, match="lone surrogate"):
        merger(kernel, [run], grouping).reduce(None, kernel.TextWriter(len, True))


def test_a_table_that_cannot_be_opened_fails_each_time():
    grouper = native.Grouper(Grouping(), 1 << 60, None, None)
    for key in range(200):
        with pytest.raises(MemoryError):
            grouper.add(key, 1)


def test_values_that_are_kept_stay_as_they_were(kernel):
    pairs = [(key, "x" * key + str(n)) for key in range(30) for n in range(3)]
    kept = []

    def keep_some(key, values):
        assert values[2] == "x" * key + "2"
        kept.extend([[values], [iter(values)], []][key % 3])

    run = mapped(kernel, pairs, Grouping(), 1 << 26)
    merger(kernel, [run], Grouping()).reduce(keep_some, kernel.Sink())
    assert [value for values in kept for value in values] == [v for k, v in pairs if k % 3 < 2]


def test_a_merger_tells_of_a_large_key_beforehand_and_of_how_far_it_has_been_read(kernel):
    grouping = Grouping()
    pairs = [(key, 0) for key in "aabcccc"]
    merging = merger(kernel, [mapped(kernel, pairs, grouping, 1 << 20)], grouping)
    seen = []
    merging.on_hottest = lambda: seen.append(merging.hottest_key)
    merging.reduce(
        lambda key, values: seen.extend(merging.latest_read for _ in values), kernel.Sink()
    )
    assert seen == ["a", 1, 2, 1, "c", 1, 2, 3, 4]
