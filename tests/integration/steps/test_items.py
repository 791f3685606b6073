import itertools
from dataclasses import dataclass, replace

import pandas as pd
import pytest

from cartwheel import CartwheelError, Csv, Items, JobFailed, JobRefused, Plugin, Sum
from cartwheel.engine.readers import items
from tests.support.jobs import rows


def same(position, item):
    yield position, item


def test_items_are_an_input_for_submit_and_inside_a_flow(client):
    @dataclass
    class Trial:
        rate: float

    def flow(given):
        grid = Items(itertools.product("ab", [1, 2])).read()
        return given.read().map(lambda position, trial: [(position, trial.rate)]).union(grid)

    assert rows(client, Plugin(flow=flow), Items([Trial(0.5), Trial(0.25)])) == [
        *[(0, 0.5), (1, 0.25)],
        *enumerate([("a", 1), ("a", 2), ("b", 1), ("b", 2)]),
    ]


@pytest.mark.parametrize("count", [0, 1, 3, 10])
@pytest.mark.parametrize("maps", [None, 2, 7, 100])
def test_each_item_is_read_once_however_many_maps_there_are(inline, count, maps):
    given = [bytes(n * 20_000) for n in range(count)]
    assert rows(inline, Plugin(same, None), Items(given), maps=maps) == list(enumerate(given))


def test_a_flow_needs_no_input_and_its_items_are_spread_over_the_slots(consul, write):
    job = "from cartwheel import Items, Sum\ndef Flow(): return Items([4, 5]).read().reduce(Sum)"
    summary = consul.submit(write("job.py", job))
    assert list(summary.results()) == [(0, 4), (1, 5)]
    assert summary.stats["stages"][0]["tasks"] == 2
    with pytest.raises(JobRefused, match="the flow takes no inputs"):
        consul.submit("job.py", "job.py")


def test_each_item_is_captured_as_it_comes(inline):
    def refilled():
        row = {}
        for row["n"] in range(2):
            yield row

    assert rows(inline, Plugin(same, None), Items(refilled())) == [(0, {"n": 0}), (1, {"n": 1})]


def test_a_job_over_items_is_resumed_without_them(local, write):
    job = "def Map(position, item): yield position, {} // item\nReduce = None"
    with pytest.raises(JobFailed, match=r"at Items, item 1: 0") as failure:
        local.submit(write("job.py", job.format(6)), Items([3, 0]))
    write("job.py", job.replace("// item", "+ item").format(6))
    summary = local.resume(failure.value.summary.job_id)
    assert dict(summary.results())[1] == 6


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("abc", "takes a list, or any other iterable, not 'abc'"),
        (5, "takes a list"),
        (pd.DataFrame({"a": [1]}), "only a DataFrame's column names"),
        ([1, (n for n in ())], "item 1 is a generator, which cannot be sent"),
        (itertools.count(), "Items may have 100 items"),
    ],
)
def test_what_cannot_be_items_is_refused(monkeypatch, given, message):
    monkeypatch.setattr(items, "LIMITS", replace(items.LIMITS, items=100))
    with pytest.raises(CartwheelError, match=message):
        Items(given)


def test_items_are_not_mixed_with_files_or_formats(inline, write):
    with pytest.raises(JobRefused, match="Items must be the whole of an input"):
        inline.submit(Plugin(same, Sum), [Items([1]), write("a", "")])
    with pytest.raises(JobRefused, match="no input format reads"):
        inline.submit(Plugin(same, Sum, input=Csv()), Items([1]))
    with pytest.raises(JobRefused, match=r"wrap them in cartwheel\.Items"):
        inline.submit(Plugin(same, Sum), [1, 2])
    with pytest.raises(CartwheelError, match="only a Flow reads Items"):
        Items([1]).read()
