"""Parquet as other tools write it."""

import io
import os
from dataclasses import replace
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cartwheel import Parquet
from cartwheel.engine.errors import InputError
from tests.engine.readers.reading import cut, described, planned, read

FAR = [datetime.max, datetime.min, None, datetime(2024, 3, 4, 5, 6, 7, 123456)]
AS_SPARK_DOES = {"use_deprecated_int96_timestamps": True, "store_schema": False}


def packed(table, **options):
    buffer = io.BytesIO()
    pq.write_table(table, buffer, **options)
    return buffer.getvalue()


def rows(file, columns=None):
    """Return the rows, which must be the same as batches, however the file is split."""
    found = read(cut(file), Parquet(columns))
    batches = read(planned([file], 7, Parquet()), Parquet(columns, batches=True))
    assert [row for batch in batches for row in batch.to_pylist()] == found
    return found


def test_int96_times_may_be_far_at_any_depth():
    expected = [{"n": 1, "t": t, "list": [t], "struct": {"t": t, "x": 1}} for t in FAR]
    file = described(packed(pa.Table.from_pylist(expected), row_group_size=3, **AS_SPARK_DOES))
    assert rows(file) == expected
    assert rows(file, ["t", "n"]) == [{"t": t, "n": 1} for t in FAR]


def test_int96_nanoseconds_are_kept_or_refused():
    times = pa.array([-1, 1_709_528_767_123_456_789], pa.timestamp("ns"))
    options = AS_SPARK_DOES | {"compression": None, "use_dictionary": False}
    data = packed(pa.table({"t": times, "n": [1, 2]}), **options)
    assert [row["t"].value for row in rows(described(data))] == times.cast("int64").to_pylist()
    last_of_1969, last_of_9999 = (day.to_bytes(4, "little") for day in (2_440_587, 5_373_484))
    both = described(data.replace(last_of_1969, last_of_9999))
    with pytest.raises(InputError, match=r"has both nanoseconds and years outside .* column 't'"):
        rows(both)
    assert rows(both, ["n"]) == [{"n": 1}, {"n": 2}]


def test_rows_are_counted_by_their_groups_and_not_by_the_footer():
    data = packed(pa.table({"n": range(6)}), row_group_size=2)
    six_rows_then_three_groups = b"\x16\x0c\x19\x3c"
    file = described(data.replace(six_rows_then_three_groups, b"\x16\x00\x19\x3c"))
    assert pq.read_metadata(file.path).num_rows == 0
    assert rows(file) == [{"n": n} for n in range(6)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("why?/#1/[a]*/\udcff/p=x/f", {"p": "x"}),
        ("p=q?/a b=#1/f", {"p": "q?", "a b": "#1"}),
        (
            "p=a%2Fb%3D%2541+/q=__HIVE_DEFAULT_PARTITION__/r=/f",
            {"p": "a/b=%41+", "q": None, "r": ""},
        ),
        ("p=100%ab/q=%C3%A9/f", {"p": "100%ab", "q": "é"}),
        ("p=1/../q=2/n=9/r=3", {"q": "2"}),
        ("s3://bucket/why?/p=1/f", {"p": "1"}),
        ("https://example.test/p%3Da%2520b/f?key=a/b=c/d", {"p": "a b"}),
    ],
)
def test_partition_folders_are_columns_under_any_path(source, expected):
    file = replace(described(packed(pa.table({"n": [1]}))), source=source)
    assert rows(file) == [{"n": 1} | expected]
    assert rows(file, list(expected)) == [expected]


def test_a_partition_that_is_not_text_is_named():
    file = replace(described(packed(pa.table({"n": [1]}))), source=os.fsdecode(b"p=\xff/f"))
    with pytest.raises(InputError, match="folder whose name is not UTF-8, so 'p' cannot"):
        rows(file)
    assert rows(file, ["n"]) == [{"n": 1}]


def test_an_index_that_pandas_keeps_only_as_a_range_is_a_column():
    frame = pd.DataFrame({"v": list("abc")}, pd.RangeIndex(10, 40, 10, name="id"))
    file = described(frame.to_parquet(row_group_size=2))
    assert rows(file) == frame.reset_index().to_dict("records")
    assert rows(file, ["id"]) == [{"id": 10}, {"id": 20}, {"id": 30}]
    assert rows(described(frame.rename_axis(None).to_parquet())) == [{"v": v} for v in "abc"]


def test_a_time_of_day_does_not_lose_its_nanoseconds():
    file = described(packed(pa.table({"t": pa.array([1500], pa.time64("ns"))})))
    with pytest.raises(InputError, match="Python's own types cannot hold"):
        read(cut(file), Parquet())
