"""An aggregator that neither kernel knows of gets all that the built-in ones do."""

import random

import pytest

import cartwheel
from cartwheel import Aggregate, Count, CountDistinct, Max, Mean, Min, Sum, Top
from cartwheel.engine.kernel import native, reference
from cartwheel.engine.kernel.grouping import Aggregator, Grouping
from cartwheel.engine.kernel.records import read_records
from cartwheel.model.limits import LIMITS
from tests.engine import generators
from tests.engine.shuffling import Ends, grouping_of, mapped, merger, modelled, shuffle


def ends(values):
    return values[:2], values[-2:], len(values)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("reducing", [native, reference], ids=["native", "reference"])
def test_it_gives_one_result_however_pairs_are_spilled_and_divided(kernel, reducing, seed):
    chance = random.Random(seed)
    keys = [generators.key(chance) for _ in range(10)]
    pairs = [(chance.choice(keys), generators.value(chance)) for _ in range(300)]
    grouping = Grouping(partition=lambda key: key is None, aggregator=Ends(2))
    results = shuffle(kernel, pairs, grouping, chance=chance, reducing_kernel=reducing)
    assert repr(results) == repr(modelled(pairs, ends, grouping.partition))


@pytest.mark.parametrize("memory", [1, 1 << 26], ids=["spilled", "in memory"])
def test_it_combines_on_the_map_side(kernel, memory):
    (block,) = mapped(kernel, [(n % 2, n) for n in range(300)], grouping_of(Ends(2)), memory)
    assert [record.weight for record, _ in read_records(block)] == [150, 150]
    assert len(block) < 100


def test_a_large_group_is_merged_as_it_is_read(kernel):
    sizes = []

    class Longest(Aggregator):
        def create(self, value):
            return value

        def merge(self, states):
            states = list(states)
            sizes.append(sum(map(len, states)))
            return [max(states, key=len)]

        def finish(self, states, count):
            return len(self.merge(states)[0])

    size = LIMITS.resident_group_bytes // 10
    grouping = grouping_of(Longest())
    runs = [mapped(kernel, [(0, bytes(size + n))], grouping, 1 << 26) for n in range(50)]
    found = []
    sink = kernel.Mapper(lambda *pair: found.append(pair), kernel.Sink())
    merger(kernel, runs, grouping).reduce(None, sink)
    assert found == [(0, size + 49)]
    assert max(sizes) < LIMITS.resident_group_bytes + 2 * size


def test_its_error_names_the_key(kernel):
    class Failing(Ends):
        def finish(self, states, count):
            raise ValueError("no result")

    with pytest.raises(ValueError, match="no result\nat key 'a'"):
        shuffle(kernel, [("a", 1)], grouping_of(Failing(1)))


def test_it_reduces_a_side_of_a_join_and_is_called_in_one(inline, write):
    def flow(text):
        numbers = text.read().map(lambda _, line: [(int(line) % 2, int(line))])
        return numbers.reduce(Ends(2)).join(
            numbers, reduce=lambda key, reduced, values: [reduced[0], Ends(2)(key, values)]
        )

    text = write("text", "".join(f"{number}\n" for number in range(20)))
    summary = inline.submit(cartwheel.Plugin(flow=flow), text, maps=3, reducers=2)
    expected = [(key, [ends(list(range(key, 20, 2)))] * 2) for key in range(2)]
    assert list(summary.results()) == expected


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (lambda data: data.reduce(Ends), "Reduce = Ends needs its arguments"),
        (lambda data: data.reduce(lambda *_: 0, combine=Ends(1)), "Ends cannot be Combine"),
        (lambda data: data.reduce(Aggregate), "Reduce = Aggregate needs its results by name"),
        (lambda data: data.reduce(Sum, combine=CountDistinct), "CountDistinct cannot be Combine"),
        (
            lambda data: data.reduce(Aggregate(n=CountDistinct), sort_values=True),
            "CountDistinct sorts the values by itself",
        ),
        (lambda data: data.join(data, reduce=Ends(1)), "Ends takes one side"),
    ],
)
def test_slips_are_refused_by_its_name(inline, write, flow, message):
    with pytest.raises(cartwheel.JobFailed, match=message):
        inline.submit(cartwheel.Plugin(flow=lambda text: flow(text.read())), write("text", "a"))


@pytest.mark.parametrize(
    ("reducer", "result"),
    [
        (Count, 10_000),
        (Sum, 49_995_000),
        (Mean, 4999.5),
        (Min, 0),
        (Max, 9999),
        (Top(2), [9999, 9998]),
        (Ends(2), ([0, 1], [9998, 9999], 10_000)),
    ],
    ids=repr,
)
def test_a_direct_call_takes_more_values_than_one_merge(reducer, result):
    assert reducer("key", iter(range(10_000))) == result


def test_a_subclass_of_a_built_in_reducer_runs_its_own_methods(kernel):
    class Bottom(Top):
        def create(self, value):
            return super().create(-value)[0], value

    pairs = [("key", value) for value in (2, 1, 3)]
    assert shuffle(kernel, pairs, Grouping(aggregator=Bottom(1))) == [("key", [1])]
