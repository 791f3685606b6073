"""Aggregate, CountDistinct and Quantile through each kernel, and called directly."""

import math
import random
import statistics
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from cartwheel import Aggregate, Count, CountDistinct, Max, Mean, Min, Quantile, Sum, Top
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import native, reference
from cartwheel.engine.kernel.grouping import Grouping
from cartwheel.engine.kernel.records import read_records
from tests.engine import generators
from tests.engine.generators import order_of
from tests.engine.shuffling import Ends, grouping_of, mapped, modelled, shuffle


@pytest.fixture(params=["native", "reference", "called"])
def reduced(request):
    """`reduced(reducer, values)` gives the result for one group."""

    def reduced(reducer, values):
        if request.param == "called":
            return reducer("key", iter(values))
        kernel = native if request.param == "native" else reference
        ((_, result),) = shuffle(kernel, [("key", v) for v in values], grouping_of(reducer))
        return result

    return reduced


EVERYTHING = Aggregate(
    rows=Count,
    numbers=("number", Count),
    total=("number", Sum),
    mean=("number", Mean),
    money=("money", Sum),
    kinds=("any", CountDistinct),
    least=("any", Min),
    greatest=("any", Max),
    best=("any", Top(2)),
    ends=("any", Ends(1)),
    median=("ms", Quantile(0.5)),
    p90=("ms", Quantile(0.9)),
    latencies=("ms", CountDistinct),
)


def random_row(chance):
    row = {
        "number": generators.number(chance),
        "money": generators.amount(chance),
        "any": generators.key(chance),
        "ms": chance.choice([chance.randrange(5), float(chance.randrange(5)), chance.random()]),
    }
    return {name: None if chance.random() < 0.3 else cell for name, cell in row.items()}


def model_of_everything(rows):
    number, money, anything, ms = (
        [row[name] for row in rows if row[name] is not None] for name in rows[0]
    )
    return {
        "rows": len(rows),
        "numbers": len(number),
        "total": Sum(None, number) if number else None,
        "mean": Mean(None, number) if number else None,
        "money": Sum(None, money) if money else None,
        "kinds": len(set(map(order_of, anything))),
        "least": min(anything, key=order_of, default=None),
        "greatest": max(anything, key=order_of, default=None),
        "best": sorted(anything, key=order_of, reverse=True)[:2],
        "ends": (anything[:1], anything[-1:], len(anything)) if anything else None,
        "median": float(np.quantile(ms, 0.5)) if ms else None,
        "p90": float(np.quantile(ms, 0.9)) if ms else None,
        "latencies": len(set(ms)),
    }


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("reducing", [native, reference], ids=["native", "reference"])
@pytest.mark.parametrize(
    ("reducer", "make_value", "model"),
    [
        (EVERYTHING, random_row, model_of_everything),
        (CountDistinct, generators.key, lambda values: len(set(map(order_of, values)))),
        (Quantile(0.29), lambda c: c.randrange(20) / 7, lambda v: float(np.quantile(v, 0.29))),
    ],
    ids=["Aggregate", "CountDistinct", "Quantile"],
)
def test_one_result_however_pairs_are_spilled_and_divided(
    kernel, reducing, seed, reducer, make_value, model
):
    chance = random.Random(seed)
    keys = [generators.key(chance) for _ in range(chance.choice([2, 40]))]
    pairs = [(chance.choice(keys), make_value(chance)) for _ in range(120)]
    route = (lambda key: order_of(key)[0] % 2) if seed % 2 else None
    grouping = Grouping(route, aggregator=reducer)
    results = shuffle(kernel, pairs, grouping, chance=chance, reducing_kernel=reducing)
    assert repr(results) == repr(modelled(pairs, model, route or (lambda key: None)))
    assert repr(modelled(pairs, lambda values: reducer(None, values))) == repr(
        modelled(pairs, model)
    )


@pytest.mark.parametrize("memory", [1, 1 << 26], ids=["spilled", "in memory"])
def test_a_map_sends_each_different_value_once(kernel, memory):
    reducer = Aggregate(total=Sum, mean=Mean, median=Quantile(0.5), p95=Quantile(0.95))
    (block,) = mapped(kernel, [("key", n % 3) for n in range(300)], grouping_of(reducer), memory)
    assert [record.weight for record, _ in read_records(block)] == [300, 0, 0, 0]
    assert len(block) < 80


def test_more_members_than_a_batch_holds(reduced):
    names = [f"f{number}" for number in range(150)]
    reducer = Aggregate(**{name: (name, CountDistinct) for name in names})
    rows = [{name: row % (1 + at % 3) for at, name in enumerate(names)} for row in range(5)]
    assert list(reduced(reducer, rows).values()) == [1, 2, 3] * 50


def test_many_sums_of_numbers_of_every_size(reduced):
    numbers = [0.5, -(2**63), 2**63, True, 3, None]
    names = [f"f{number}" for number in range(150)]
    reducer = Aggregate(**{name: (name, Sum) for name in names})
    rows = [dict.fromkeys(names, number) for number in numbers]
    assert reduced(reducer, rows) == dict.fromkeys(names, 4.5)


@pytest.mark.parametrize("missing", [None, pd.NA, pd.NaT], ids=repr)
def test_a_group_of_nothing_but_none(reduced, missing):
    rows = [dict.fromkeys(["number", "money", "any", "ms"], missing)] * 2
    counts = {"rows": 2, "numbers": 0, "kinds": 0, "latencies": 0, "best": []}
    result = reduced(EVERYTHING, rows)
    assert result == dict.fromkeys(result) | counts


def test_a_reducer_with_no_field_takes_the_whole_value(reduced):
    reducer = Aggregate(rows=Count, mean=Mean, least=Min, different=CountDistinct)
    assert reduced(reducer, [3, None, 1, 3.0]) == {
        "rows": 4,
        "mean": 7 / 3,
        "least": 1,
        "different": 2,
    }
    longest = Aggregate(rows=Top(1, key=lambda row: row["ms"]))
    assert reduced(longest, [{"ms": 1}, {"ms": 2}]) == {"rows": [{"ms": 2}]}


def test_nan_is_a_value_and_not_none(reduced):
    reducer = Aggregate(n=CountDistinct, total=Sum, median=Quantile(0.5), least=Min, greatest=Max)
    assert repr(reduced(reducer, [1.0, math.nan, 2.0, float("nan")])) == repr(
        {"n": 3, "total": math.nan, "median": math.nan, "least": 1.0, "greatest": math.nan}
    )


@dataclass
class Order:
    amount: int


class Sale(NamedTuple):
    amount: int


def test_any_value_with_named_fields_will_do(reduced):
    values = [Order(1), Sale(2), MappingProxyType({"amount": 3}), {"amount": np.int32(4)}]
    reducer = Aggregate(total=("amount", Sum), median=("amount", Quantile(0.5)))
    assert reduced(reducer, values) == {"total": 10, "median": 2.5}


def test_alone_count_distinct_tells_values_apart_as_keys(reduced):
    assert reduced(CountDistinct, [1, 1.0, True, Decimal(1), "1", None, (1, None), None]) == 4


@pytest.mark.parametrize(
    ("q", "values", "expected"),
    [
        (0.5, [7], 7.0),
        (0, [3, 1, 2], 1.0),
        (1, [3, 1, 2], 3.0),
        (0.5, [True, False], 0.5),
        (0.5, [1.0, math.inf], math.inf),
        (0, [1.0, math.inf], 1.0),
        (0.5, [-1e308, 1e308], 0.0),
        (0.95, [Decimal("0.10"), Decimal("0.20")], Decimal("0.1950")),
        (0.29, [Decimal(n) for n in range(101)], Decimal(29)),
        (0.25, [1, 2, Decimal("9.5")], Decimal("1.5")),
        (0.5, [Decimal("1e40"), Decimal("0.1")], Decimal(f"5{'0' * 39}.05")),
        (0.5, [Decimal(1), Decimal("NaN"), Decimal(2)], Decimal("NaN")),
        (0.75, [timedelta(0), timedelta(seconds=2)], timedelta(seconds=1.5)),
    ],
)
def test_quantiles(reduced, q, values, expected):
    assert repr(reduced(Quantile(q), values)) == repr(expected)


def test_a_quantile_has_numpys_bits():
    chance = random.Random(0)
    for _ in range(500):
        values = [chance.uniform(-9, 9) for _ in range(chance.randrange(1, 30))]
        q = chance.choice([chance.random(), chance.randrange(101) / 100])
        assert Quantile(q)(None, values) == np.quantile(values, q)


def test_the_native_mean_and_sum_are_rounded_once():
    chance = random.Random(0)

    def number(scale):
        size = chance.choice([chance.random(), 1 + 2**-52, 1.0, 2**-53, 2**-70]) * scale
        return chance.choice([size, size, -size, 0.0, chance.randrange(-(2**60), 2**60)])

    scales = [1, 1, 2.0**53, 1e36, 1e39, 1e-30, 1e-305, 1e-320, 1e270]
    groups = [
        [0.0, *(number(scale) for _ in range(chance.randrange(6)))]
        for scale in chance.choices(scales, k=5000)
    ]
    pairs = [(key, value) for key, group in enumerate(groups) for value in group]
    results = shuffle(native, pairs, grouping_of(Aggregate(total=Sum, mean=Mean)))
    for (_, result), group in zip(results, groups, strict=True):
        exact = list(map(Fraction, group))
        assert result == {"total": float(sum(exact)), "mean": float(statistics.mean(exact))}


@pytest.mark.parametrize(
    ("reducer", "values", "message"),
    [
        (
            Aggregate(total=("amout", Sum)),
            [{"amount": 1}],
            "needs the field 'amout', but a row has only 'amount'.*\nin Aggregate's total",
        ),
        (Aggregate(n=("user", CountDistinct)), [{}], "needs the field 'user', but a row has none"),
        (Aggregate(n=("a", Count)), [(1, 2)], "needs values with named fields.*the tuple"),
        (Aggregate(n=Count, x=("a", Mean)), [{"a": "1"}], "got the str '1'.*\nin Aggregate's x"),
        (Aggregate(x=Sum), [0.5, Decimal(1)], "cannot be added to floats.*\nin Aggregate's x"),
        (CountDistinct, [[1]], "a list cannot be a key"),
        (Quantile(0.5), [1, None], "but got the NoneType None"),
        (Quantile(0.5), ["1"], "Quantile takes ints, floats, Decimals or timedeltas"),
        (Quantile(0.5), [0.5, Decimal(1)], "between Decimals and floats"),
        (Quantile(0.5), [1, timedelta(1)], "timedeltas with numbers"),
        (Quantile(0.5), [1, Decimal("1e-9999999")], "exponents may be at most"),
    ],
)
def test_values_that_do_not_suit_are_refused(reduced, reducer, values, message):
    with pytest.raises(PluginError, match=message):
        reduced(reducer, values)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Aggregate, "Aggregate needs its results by name"),
        (lambda: Aggregate(Count), "Aggregate needs its results by name"),
        (lambda: Aggregate(x="amount"), "x must be a field's name and a reducer"),
        (lambda: Aggregate(x=(Sum, "amount")), "x must be a field's name and a reducer"),
        (lambda: Aggregate(x=("a", lambda key, values: 0)), "The reducers are Count, "),
        (lambda: Aggregate(x=("a", Aggregate(n=Count))), "The reducers are Count, "),
        (lambda: Aggregate(x=("a", sum)), "cannot be Python's sum. Use cartwheel.Sum"),
        (lambda: Aggregate(x=("a", Quantile)), "x, Quantile needs a number from 0 to 1"),
        *(
            (lambda q=q: Quantile(q), "Quantile needs a number from 0 to 1")
            for q in (95, -0.1, math.nan, Decimal("NaN"), True, "0.5", [0.5, 0.9])
        ),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(PluginError, match=message):
        make()


def test_a_direct_call_takes_no_values_or_more_than_one_merge():
    reducer = Aggregate(self=Count, total=Sum, n=CountDistinct, median=Quantile(0.5))
    assert reducer(None, []) == {"self": 0, "total": None, "n": 0, "median": None}
    values = (number % 5000 for number in range(10_000))
    assert list(reducer(None, values).values()) == [10_000, 24_995_000, 5000, 2499.5]
