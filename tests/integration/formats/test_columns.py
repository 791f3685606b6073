"""Cells stay in their columns, however the rows' tuples differ and wherever tasks begin."""

import csv
import json
import os
import random
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Csv, Plugin, Sum
from cartwheel.engine.kernel import native, reference
from cartwheel.engine.tables.padding import LayoutTracker, layout_of, padded
from cartwheel.model.execution.layout import joined
from tests.support.formats import copying, emitting, values

FORMATS = ["tsv", "csv", "jsonl", "parquet"]
JOINED_TWICE = [(2, ((20, None), 9)), (1, ((10, (30, 94110)), 8))]


def table_in(path):
    """Return the rows as text, each as wide as the widest."""
    lines = [] if path.endswith("parquet") else Path(path).read_text().splitlines()
    if path.endswith("tsv"):
        rows = [dict(enumerate(line.split("\t"))) for line in lines]
    elif path.endswith("csv"):
        rows = list(csv.DictReader(lines))
    else:
        rows = list(map(json.loads, lines)) or pq.read_table(path).to_pylist()
    names = sorted({name for row in rows for name in row})
    return [",".join(str(row.get(name) or "") for name in names) for row in rows]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("maps", "columns"), [(1, ""), (2, ""), (1, "abcde"), (2, "abcde")])
def test_none_stands_for_a_whole_tuple(inline, format, maps, columns):
    job = emitting(JOINED_TWICE, columns=list(columns))
    inline.submit(*job, output=f"out.{format}", maps=maps)
    assert table_in(f"out.{format}") == ["2,20,,,9", "1,10,30,94110,8"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("pairs", "columns", "table"),
    [
        ([((None, 5), 6), (((1, 2), 3), 4)], "", [",,5,6", "1,2,3,4"]),
        ([((1,), 6), ((1, 2), 4)], "", ["1,,6", "1,2,4"]),
        ([((), (((1, 2), 3), 4)), ((), ((None, 3), 4))], "", ["1,2,3,4", ",,3,4"]),
        ([(1, (None, ("a", "b"))), (2, ((3, 4), None))], "abcde", ["1,,,a,b", "2,3,4,,"]),
    ],
    ids=["in a key", "a shorter key", "deep", "as many cells"],
)
def test_each_place_has_its_column(inline, format, pairs, columns, table):
    inline.submit(*emitting(pairs, columns=list(columns)), output=f"out.{format}", maps=2)
    assert table_in(f"out.{format}") == table


@pytest.mark.parametrize("format", FORMATS[1:])
def test_named_columns_beside_a_dict_stay_with_their_place_in_the_key(inline, format):
    pairs = [((None, 3), {"d": 4}), (((1, 2), 3), {"d": 4})]
    inline.submit(*emitting(pairs, columns=list("abc")), output=f"out.{format}")
    assert table_in(f"out.{format}") == [",,3,4", "1,2,3,4"]


@pytest.mark.parametrize("format", FORMATS[1:])
@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([(1, (2, 3, 4)), (1, (None, 4))], "has a shorter tuple"),
        ([(1, (2, None))], "a pair spreads over 3"),
    ],
)
def test_names_are_not_guessed_for_rows_that_are_too_short(inline, format, pairs, message):
    with pytest.raises(cartwheel.JobFailed, match=message):
        inline.submit(*emitting(pairs, columns=list("abcd")), output=f"out.{format}", maps=2)
    assert os.listdir() == ["numbers"]


def test_rows_that_only_end_early_are_written_once_and_as_they_are(inline):
    pairs = [("a", (1, 2, 3)), ("b", ()), ("c", None), ("d", (1, 2, (3, 4)))]
    summary = inline.submit(*emitting(pairs), output="out.tsv", maps=2)
    assert Path("out.tsv").read_text() == "a\t1\t2\t3\nb\nc\t\nd\t1\t2\t3\t4\n"
    assert summary.stats["stages"][0]["attempts"] == 2


def test_parts_are_written_again_from_the_same_runs_and_count_once(local, write):
    def phrases(_, line):
        cartwheel.count("lines")
        return [(tuple(line.split()), 1)]

    text = write("text", "a\na\nb\nc d\nc e\n")
    summary = local.submit(Plugin(phrases, Sum), text, output="out", maps=2, reducers=2)
    parts = sorted(Path("out").iterdir())
    assert [part.name for part in parts] == ["_SUCCESS", "part-00000.tsv", "part-00001.tsv"]
    assert parts[1].read_text() + parts[2].read_text() == "a\t\t2\nb\t\t1\nc\td\t1\nc\te\t1\n"
    assert summary.counters == {"lines": 5}
    assert summary.stats["stages"][0]["attempts"] == 2


def test_the_key_comes_first_though_the_first_row_has_none(inline):
    inline.submit(*emitting([((), 1), ("k", 2)]), output="out.csv")
    assert Path("out.csv").read_text() == "key,value\n,1\nk,2\n"


def test_padding_has_a_limit(inline):
    with pytest.raises(cartwheel.JobFailed, match="padding to over 10,000 columns"):
        inline.submit(*emitting([((1,) * 10_000, 1), (1, 1)]), output="out.tsv")


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kernel", [native, reference], ids=["native", "reference"])
def test_rows_are_found_to_be_shifted_just_when_padding_would_change_them(kernel, seed):
    chance = random.Random(seed)

    def item(depth=0):
        if depth < 3 and chance.random() < 0.4:
            return tuple(item(depth + 1) for _ in range(chance.randrange(3)))
        return "x"

    def spread_of(pairs):
        layouts = LayoutTracker(0)
        kernel.TextWriter(len, True, lambda *pair: layouts.note(layout_of(pair))).add_pairs(pairs)
        return layouts.spread

    for _ in range(500):
        pairs = [(item(), item()) for _ in range(chance.randrange(1, 4))]
        whole = spread_of(pairs)
        assert whole == joined(spread_of([pair]) for pair in pairs)
        assert whole.is_shifted == any(None in padded(pair, whole.widest) for pair in pairs)


def test_a_csv_row_of_nothing_is_still_a_row(inline):
    pairs = [("a", None), (None, None), ("\xa0", ""), ("b", 1)]
    inline.submit(*emitting(pairs), output="out.csv")
    assert Path("out.csv").read_text() == 'key,value\na,\n"",\n"\xa0",\nb,1\n'
    assert len(values(inline.submit(copying(Csv()), "out.csv"))) == 4


def test_each_output_has_its_own_layout_and_is_computed_once(inline, write):
    def joined_twice(_, line):
        cartwheel.count("lines")
        return [JOINED_TWICE[int(line)]]

    def flow(text):
        rows = text.read().map(joined_twice)
        return {"ragged": rows.sort(), "even": rows.map(lambda key, _: [(key, (3, 4))])}

    text = write("text", "0\n1\n")
    for format in ("csv", "tsv"):
        summary = inline.submit(Plugin(flow=flow), text, output=format, format=format, maps=1)
        assert table_in(f"{format}/ragged/part-00000.{format}")[1] == "2,20,,,9"
        assert table_in(f"{format}/even/part-00000.{format}") == ["2,3,4", "1,3,4"]
        assert summary.counters == {"lines": 2}
