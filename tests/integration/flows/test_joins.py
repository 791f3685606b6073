"""Joins with `how` and `on`. test_against_sql.py compares them with DuckDB's."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest

import cartwheel
from cartwheel import Items, JsonLines

LEFT = [(2, "b"), (None, "n"), (1, "a"), ((1, None), "t"), (2.0, "c")]
RIGHT = [(3, "z"), (2, "x"), (pd.NA, "m"), ((1, None), "u"), (2, "y")]
MATCHED = [(2, (left, right)) for left in "bc" for right in "xy"]
LEFT_NONES = [(None, ("n", None)), ((1, None), ("t", None))]
RIGHT_NONES = [(None, (None, "m")), ((1, None), (None, "u"))]


def pairs(listed):
    return Items(listed).read().map(lambda _, pair: [pair])


def run(client, flow, **options):
    return client.submit(cartwheel.Plugin(flow=flow), **options)


def joined_rows(client, lefts, rights, **arguments):
    summary = run(client, lambda: Items(lefts).read().join(Items(rights).read(), **arguments))
    assert {key for key, _ in summary.results()} <= {()}
    return [row for _, row in summary.results()]


@pytest.mark.parametrize("tasks", [1, 3])
@pytest.mark.parametrize(
    ("how", "expected"),
    [
        (None, MATCHED),
        ("inner", MATCHED),
        ("left", [*LEFT_NONES, (1, ("a", None)), *MATCHED]),
        ("outer", [*LEFT_NONES, *RIGHT_NONES, (1, ("a", None)), *MATCHED, (3, (None, "z"))]),
        ("semi", [(2, "b"), (2.0, "c")]),
        ("anti", [(None, "n"), ((1, None), "t"), (1, "a")]),
    ],
)
def test_by_key(inline, how, expected, tasks):
    summary = run(
        inline, lambda: pairs(LEFT).join(pairs(RIGHT), how=how), maps=tasks, reducers=tasks
    )
    assert repr(list(summary.results())) == repr(expected)
    assert not summary.warnings


def test_an_unmatched_row_has_every_field_of_the_other_side(local):
    lefts = [{"a": 1, "id": 1}, {"id": 2, "b": 2}, {"id": None}]
    rights = [{"id": 1.0, "x": 1}, {"y": 3, "id": 3}, {"id": None, "z": 4}]
    assert repr(joined_rows(local, lefts, rights, how="outer", on="id")) == repr(
        [
            {"id": None, "x": None, "y": None, "z": None},
            {"a": None, "id": None, "b": None, "z": 4},
            {"a": 1, "id": 1, "x": 1},
            {"id": 2, "b": 2, "x": None, "y": None, "z": None},
            {"a": None, "id": 3, "b": None, "y": 3},
        ]
    )


@dataclass
class Price:
    shop: str
    item: int | None
    price: int


def test_on_several_fields_of_any_records(inline):
    sales = [{"shop": "a", "item": 1}, {"shop": "b", "item": 1}, {"shop": "a", "item": None}]
    prices = [Price("a", 1, 5), Price("a", None, 6)]
    on = ["shop", "item"]
    assert joined_rows(inline, sales, prices, on=on) == [{"shop": "a", "item": 1, "price": 5}]
    assert joined_rows(inline, sales, prices, on=on, how="anti") == [sales[2], sales[1]]


def test_a_side_may_be_empty(inline):
    assert joined_rows(inline, [{"id": 1}], [], how="left", on="id") == [{"id": 1}]
    assert joined_rows(inline, [], [{"id": 1}], how="outer", on="id") == [{"id": 1}]


@pytest.mark.parametrize("how", ["inner", "left", "outer"])
@pytest.mark.parametrize("id", [2, None])
def test_a_field_of_both_sides_is_refused_even_if_those_rows_never_meet(inline, how, id):
    lefts, rights = [{"id": 1}, {"id": id, "name": "a"}], [{"id": 1, "name": "b"}]
    with pytest.raises(cartwheel.JobFailed, match="both sides of the join have the field 'name'"):
        run(
            inline,
            lambda: Items(lefts).read().join(Items(rights).read(), how=how, on="id"),
            skip_bad=5,
        )
    assert joined_rows(inline, lefts, rights, how="semi", on="id") == [{"id": 1}]


@pytest.mark.parametrize("how", ["inner", "left", "outer", "semi", "anti"])
def test_a_row_that_lacks_the_field_fails_or_is_skipped_once(inline, write, how):
    plugin = cartwheel.Plugin(
        flow=lambda a, b: a.read(JsonLines()).join(b.read(JsonLines()), how=how, on="id")
    )
    text = '{"id": 1}\n{"ID": 2}\nnot json\n'
    inputs = {"a": write("a", text), "b": write("b", text)}
    with pytest.raises(
        cartwheel.JobFailed, match=r"'id', but a row has only 'ID'.*\nat [ab], line 2"
    ):
        inline.submit(plugin, inputs)
    summary = inline.submit(plugin, inputs, skip_bad=4)
    assert list(summary.results()) == [((), {"id": 1})] * (how != "anti")
    assert summary.rejected == 4


@pytest.mark.parametrize("how", ["inner", "left", "outer", "semi", "anti"])
def test_it_is_skipped_after_maps_too_whose_pairs_the_join_stores(inline, how):
    def flow():
        left = Items([{"id": 1}, {"ID": 2}]).read().filter(lambda *_: True)
        right = Items([{"ID": 3}, {"id": 1}]).read().filter(lambda *_: True)
        return left.join(right, how=how, on="id")

    summary = run(inline, flow, skip_bad=2)
    assert list(summary.results()) == [((), {"id": 1})] * (how != "anti")
    assert summary.rejected == 2


def test_stored_pairs_that_two_joins_set_aside_are_told_apart(inline):
    def flow():
        rows = Items([{"a": 1, "b": 1}, {"a": 2}, {"b": 2}]).read()
        return rows.join(rows, how="semi", on="a").union(rows.join(rows, how="semi", on="b"))

    assert run(inline, flow, skip_bad=2).rejected == 2


def test_each_side_is_computed_once(inline):
    def counted(_, row):
        cartwheel.count("rows")
        yield (), row

    def flow():
        left, right = (Items([{"id": 1}, {"id": None}]).read().map(counted) for _ in "ab")
        return left.join(right, how="outer", on="id")

    assert run(inline, flow).counters == {"rows": 4}


def test_learning_the_fields_takes_one_map_and_one_reduce(inline, write):
    plugin = cartwheel.Plugin(flow=lambda a: a.read(JsonLines()).join(a.read(JsonLines()), on="id"))
    summary = inline.submit(plugin, write("a", '{"id": 1}'))
    names = [stage["name"] for stage in summary.stats["stages"]]
    assert names == ["map", "fields", "map 2", "map 3", "join"]


def test_a_later_map_may_change_the_values_it_gets(inline):
    def taken(key, both):
        yield key, (both[0].pop(), both[1].pop())

    lefts, rights = [(0, [1]), (0, [2])], [(0, [3]), (0, [4])]
    summary = run(inline, lambda: pairs(lefts).join(pairs(rights)).map(taken))
    assert [both for _, both in summary.results()] == [(1, 3), (1, 4), (2, 3), (2, 4)]


def test_none_keys_make_no_hot_group(inline):
    def flow():
        many = Items([0]).read().map(lambda *_: [(None, 1)] * 1000)
        return many.join(pairs([(1, 1)]), how="outer")

    summary = run(inline, flow)
    (join,) = [stage for stage in summary.stats["stages"] if stage["name"] == "join"]
    assert join["records_in"] == 1
    assert len(list(summary.results())) == 1001


@pytest.mark.parametrize("on", [None, "id"])
def test_the_summary_warns_if_nothing_matches(inline, on):
    def flow():
        left, right = (pairs([(key, {"id": key}), (None, {"id": None})]) for key in (1, "1"))
        return left.join(right, how="left", on=on)

    assert run(inline, flow).warnings == (
        "no key of join is on more than one side. For keys, side 1 has int, side 2 has str",
    )


def test_semi_and_anti_joins_keep_the_columns(inline):
    def flow():
        return pairs([(1, "a"), (2, "b")]).columns("id", "name").join(pairs([(1, 0)]), how="anti")

    run(inline, flow, output="out.csv")
    assert Path("out.csv").read_text().splitlines() == ["id,name", "2,b"]


@pytest.mark.parametrize(
    ("join", "message"),
    [
        (lambda d: d.join(d, how="right"), "must be one of 'inner', .* swap the sides"),
        (lambda d: d.join(d, on=[]), "on must be a field's name"),
        (lambda d: d.join(d, on=0), "on must be a field's name"),
        (lambda d: d.join(d, d), "one other Data at a time"),
        (lambda d: d.join(d, how="left", reduce=max), "either reduce=, or how= and on="),
        (lambda d: d.join(d, on="id"), "needs values with named fields, .* got the str 'a'"),
    ],
)
def test_slips_are_refused(inline, join, message):
    with pytest.raises(cartwheel.JobFailed, match=message):
        run(inline, lambda: join(Items(["a"]).read()))


@pytest.mark.parametrize(
    ("old", "new"),
    [('on="id"', 'on="ms"'), ('how="left"', 'how="anti"'), ("0.5", "0.9"), ('"ms", Q', '"id", Q')],
)
def test_a_resume_never_mixes_tasks_of_other_arguments(local, write, old, new):
    source = """
        from cartwheel import Aggregate, JsonLines, Quantile

        def Flow(text):
            rows = text.read(JsonLines())
            wanted = rows.map(lambda _, row: [((), {"id": 1, "ms": 1})])
            kept = rows.join(wanted, how="semi", on="id")
            again = kept.join(wanted, how="left").map(lambda _, both: [((), both[0])])
            return again.reduce(Aggregate(p=("ms", Quantile(0.5)))).map(lambda *_: 1 / 0)
        """
    text = write("text", json.dumps({"id": 1, "ms": 2}))
    with pytest.raises(cartwheel.JobFailed, match="ZeroDivisionError") as caught:
        local.submit(write("job.py", source), text)
    mended = source.replace("lambda *_: 1 / 0", "lambda *pair: [pair]")
    with pytest.raises(cartwheel.JobFailed, match="is not what it was"):
        local.resume(caught.value.summary.job_id, write("job.py", mended.replace(old, new)))
    summary = local.resume(caught.value.summary.job_id, write("job.py", mended))
    assert list(summary.results()) == [((), {"p": 2.0})]
