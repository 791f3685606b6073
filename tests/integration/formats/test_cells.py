"""A value is written as what it means, or refused where it came from."""

import json
import math
from datetime import datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import JsonLines, Plugin
from tests.support.formats import copying, emitting

NANO = pd.Timestamp("2024-01-02 03:04:05.000000006")
SURROGATE = '{"text":"a"}\n{"text":"\\ud83d"}\n{"text":"b"}\n'
READ_ONLY = Plugin(flow=lambda lines: lines.read(JsonLines()))


def rows(*values):
    return emitting([((), {"n": number, "x": value}) for number, value in enumerate(values)])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_what_pandas_and_numpy_call_missing_is_null(inline, suffix):
    missing = [pd.NaT, pd.NA, np.datetime64("NaT"), np.timedelta64("NaT"), np.ma.masked]
    inline.submit(*rows(pd.Timestamp("2024-01-02 03:04:05"), *missing), output=f"out.{suffix}")
    found = duckdb.sql(f"select x::timestamp from 'out.{suffix}'").fetchall()
    assert found == [(datetime(2024, 1, 2, 3, 4, 5),), *[(None,)] * 5]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_parquet_keeps_nanoseconds(inline, zone):
    moments = [NANO.floor("s").tz_localize(zone), NANO.tz_localize(zone)]
    inline.submit(*rows(*moments), output="out.parquet", maps=2)
    assert pq.read_table("out.parquet")["x"].to_pylist() == moments


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([pd.Period("2024")], "in column 'x', a pandas.Period cannot be written as Parquet"),
        ([NANO, datetime.max, NANO], r"'x' .*\(9999, .* out of its range\nat numbers, line 2"),
        (
            [1, "a"],
            "'x' holds both the int 1 .* and the str 'a' .*\nat numbers, line 2",
        ),
    ],
)
def test_what_parquet_cannot_keep_is_refused_with_its_place(inline, values, message):
    with pytest.raises(cartwheel.JobFailed, match=message):
        inline.submit(*rows(*values), output="out.parquet", maps=1)


def test_nan_is_null_in_json(inline):
    nested = {"a": [math.nan], "b": np.array([np.nan, 1], np.float32)}
    inline.submit(*emitting([(math.nan, nested)]), output="out.jsonl")
    assert Path("out.jsonl").read_text() == '{"key":null,"a":[null],"b":[null,1.0]}\n'
    assert pyarrow.json.read_json("out.jsonl").num_rows == 1
    inline.submit(*emitting([(math.nan, nested)]), output="out.csv")
    assert Path("out.csv").read_text() == 'key,a,b\nnan,[null],"[null, 1.0]"\n'


@pytest.mark.parametrize(
    ("value", "output", "column"),
    [
        (math.inf, "out.jsonl", "'x'"),
        ({"deep": np.array([-np.inf])}, "out.jsonl", "'x'"),
        ([math.inf], "out.csv", "'x'"),
        (math.inf, "out.tsv", "1"),
    ],
)
def test_an_infinity_in_json_fails_naming_its_column(inline, value, output, column):
    message = f"in column {column}, JSON has no way to write -?inf.*\nat numbers, line 2"
    with pytest.raises(cartwheel.JobFailed, match=message):
        inline.submit(*rows(None, value), output=output)


def test_json_escapes_a_lone_surrogate_again(inline, write):
    inline.submit(copying(JsonLines()), write("in.jsonl", SURROGATE), output="out.jsonl")
    assert Path("out.jsonl").read_text() == SURROGATE


@pytest.mark.parametrize(
    ("plugin", "output"),
    [
        (copying(JsonLines()), "out.parquet"),
        (copying(JsonLines()), "out.csv"),
        (READ_ONLY, "out.parquet"),
        (Plugin(lambda _, row: [(row["text"], 1)], None, input=JsonLines()), "out.tsv"),
    ],
)
def test_elsewhere_a_lone_surrogate_is_a_bad_record(inline, write, plugin, output):
    lines = write("in.jsonl", SURROGATE)
    with pytest.raises(cartwheel.JobFailed, match=r"lone surrogate.*\nat in.jsonl, line 2"):
        inline.submit(plugin, lines, output=output)
    summary = inline.submit(plugin, lines, output=output, skip_bad=1)
    (reject,) = map(json.loads, Path(summary.rejects).read_text().splitlines())
    assert (reject["source"], reject["line"]) == ("in.jsonl", 2)
    assert duckdb.sql(f"select count(*) from '{output}'").fetchall() == [(2,)]


def test_a_lone_surrogate_in_a_columns_name_is_a_bad_record_too(inline, write):
    lines = write("in.jsonl", '{"a":1}\n{"\\ud83d":2}\n')
    inline.submit(copying(JsonLines()), lines, output="out.parquet", skip_bad=1)
    assert pq.read_table("out.parquet").to_pylist() == [{"a": 1}]
