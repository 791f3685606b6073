"""No subclass is cut down to a base type that means something else, by either kernel."""

import math
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from cartwheel import Max, Sum
from cartwheel.engine.errors import PluginError
from tests.engine.encoding import round_trip, text_of
from tests.engine.shuffling import grouping_of, shuffle

NANO = pd.Timestamp("2024-01-02 03:04:05.000000006")


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


class Euros(float):
    def __eq__(self, other):
        return isinstance(other, Euros) and float(self) == float(other)

    __hash__ = float.__hash__


class Precise(datetime):
    nanosecond = 6


class Metres(np.ndarray):
    pass


@pytest.mark.parametrize(
    "missing", [pd.NaT, pd.NA, np.datetime64("NaT"), np.timedelta64("NaT"), np.ma.masked], ids=repr
)
def test_missing_values_are_none(kernel, missing):
    assert round_trip(kernel, [(missing, 0), ((1.0, missing), 0)]) == [(None, 0), ((1, None), 0)]
    assert text_of(kernel, [(missing, (missing, [missing]))]) == "\t\t[null]\n"


@pytest.mark.parametrize("fold", [0, 1])
def test_a_timestamp_is_a_datetime_even_when_the_clocks_go_back(kernel, fold):
    moment = pd.Timestamp(datetime(2024, 10, 27, 2, 30, fold=fold), tz="Europe/Berlin")
    ((key, _),) = round_trip(kernel, [(moment, 0)])
    assert type(key) is datetime
    assert key.isoformat() == moment.isoformat()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (NANO, "2024-01-02T03:04:05.000000006"),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), "[[1, null]]"),
        (np.ma.array(1, mask=True), ""),
        (np.array([[1, 2]]).view(np.matrix), "[[1, 2]]"),
        (np.array(["NaT", "2024-01-02"], "datetime64[ns]"), '[null, "2024-01-02T00:00:00"]'),
        (Caseless("A"), "A"),
        ({math.inf: math.nan, "a": "\ud83d"}, r'{"Infinity": null, "a": "\ud83d"}'),
    ],
    ids=lambda item: type(item).__name__,
)
def test_cells_that_are_kept(kernel, value, text):
    assert text_of(kernel, [((), value)], tsv=False) == text + "\n"


ODD = [
    Euros(1),
    Precise(2024, 1, 2),
    pd.Timestamp(np.datetime64("20000-01-01", "s")),
    pd.Timedelta(1),
    np.datetime64(1, "ns"),
    np.ones(2).view(Metres),
]


@pytest.mark.parametrize("key", [*ODD, NANO, Caseless("A")], ids=lambda item: type(item).__name__)
def test_keys_that_are_refused(kernel, key):
    with pytest.raises(PluginError, match=f"{type(key).__name__} cannot be a key"):
        round_trip(kernel, [(key, 0)])
    with pytest.raises(PluginError, match="or be ordered as one"):
        shuffle(kernel, [(0, key)], grouping_of(Max))


@pytest.mark.parametrize("value", ODD, ids=lambda item: type(item).__name__)
def test_cells_that_are_refused(kernel, value):
    with pytest.raises(PluginError, match=rf"in column 3, a \S*{type(value).__name__} cannot be"):
        text_of(kernel, [(("a", 1), value)])


def test_sums_keep_nanoseconds_and_refuse_what_has_a_unit(kernel):
    assert shuffle(kernel, [(0, pd.Timedelta(1))] * 2, grouping_of(Sum)) == [(0, pd.Timedelta(2))]
    for value in (Euros(1), np.ones(2).view(Metres), np.ma.array([1], mask=[1])):
        with pytest.raises(PluginError, match=type(value).__name__):
            shuffle(kernel, [(0, value)], grouping_of(Sum))
