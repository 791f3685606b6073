"""Parquet as other tools write it."""

import io
import os
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cartwheel import Parquet
from cartwheel.engine.errors import InputError
from cartwheel.engine.kernel import arrow_rows
from cartwheel.engine.progress import Meter
from tests.engine.readers.reading import cut, described, planned, read
from tests.engine.test_from_arrow import SAMPLES
from tools import ROOT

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
    assert [row for batch in batches for row in arrow_rows(batch)] == found
    assert read(planned([file], 7, Parquet()), Parquet(columns)) == found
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


ROW = {
    "flag": True,
    "n": -3,
    "x": 0.1,
    "text": "é",
    "raw": b"\xff",
    "price": Decimal("-10.50"),
    "day": date(1969, 12, 31),
    "clock": time(1, 2, 3, 4),
    "moment": datetime(2024, 2, 29, 1, 2, 3, 4),
    "aware": datetime(2024, 2, 29, 1, 2, 3, 4, UTC),
    "tags": ["a", None],
    "place": {"city": "Oslo", "since": date(2000, 1, 1)},
}


def test_what_each_tool_writes():
    expected = [ROW, dict.fromkeys(ROW)]
    table = pa.Table.from_pylist(expected)
    duckdb.from_arrow(table).write_parquet("duckdb")
    pl.DataFrame(expected).write_parquet("polars")
    table.to_pandas(types_mapper=pd.ArrowDtype).to_parquet("pandas")
    pq.write_table(table, "pyarrow")
    for tool in "duckdb", "polars", "pandas", "pyarrow":
        found = rows(described(Path(tool).read_bytes()))
        assert found == expected, tool
        assert list(map(type, found[0].values())) == list(map(type, ROW.values())), tool


def test_the_types_that_only_some_tools_write():
    duckdb.sql(
        f"""copy (select '{UUID(int=7)}'::uuid id, map {{'a': [map {{1: 2}}]}} m, '{{}}'::json j,
        'x'::enum('x') e, timestamp_ns '2024-01-01 00:00:00.000001' t) to 'f' (format parquet)"""
    )
    assert rows(described(Path("f").read_bytes())) == [
        {"id": UUID(int=7), "m": {"a": [{1: 2}]}, "j": "{}", "e": "x"}
        | {"t": datetime(2024, 1, 1, 0, 0, 0, 1)}
    ]
    frame = pd.DataFrame({"c": pd.Categorical(["a"]), "d": pd.to_timedelta([1000], "ns")})
    assert repr(rows(described(frame.to_parquet()))) == repr([{"c": "a", "d": timedelta(0, 0, 1)}])


def test_every_arrow_type_whether_or_not_it_is_declared():
    for kind, samples in SAMPLES:
        if kind == pa.struct([]):  # which Parquet lacks
            continue
        expected = [{"c": value, "l": [value]} for value in [*samples, None]]
        schema = pa.schema({"c": kind, "l": pa.list_(kind)})
        file = described(packed(pa.Table.from_pylist(expected, schema)))
        for columns in None, schema:
            assert read(cut(file, file.size // 2), Parquet(columns)) == expected, kind


def test_reading_imports_no_slow_package():
    times = pa.array([0], pa.timestamp("ns", "Europe/Paris"))
    described(packed(pa.table({"t": times})), "f")
    program = """if True:
        import dataclasses, datetime, pathlib, sys
        from cartwheel import Parquet
        from tests.engine.readers.reading import cut, described, read
        file = dataclasses.replace(described(pathlib.Path("f").read_bytes()), source="y=1/p=a/f")
        for columns in None, {"t": datetime.datetime, "y": int, "lacking": float | None}:
            assert len(read(cut(file), Parquet(columns))) == 1
        print({"pandas", "pytz", "pyarrow.compute", "pyarrow.dataset"} & set(sys.modules))
    """
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output == "set()\n"


def test_tasks_share_one_row_group():
    file = described(packed(pa.table({"n": range(10_000)})))
    shares = [read([one], Parquet()) for one in planned([file], 2, Parquet())]
    assert list(map(len, shares)) == [5000, 5000]
    for count in 3, 40:
        found = read(planned([file], count, Parquet()), Parquet())
        assert found == [{"n": n} for n in range(10_000)]
    with pytest.raises(ZeroDivisionError) as caught:
        read(cut(file, file.size // 2)[1:], Parquet(), on_record=lambda row: 1 / 0)
    assert caught.value.__notes__ == ["at input, row 5001: {'n': 5000}"]


def test_batches_are_the_same_however_tasks_share_a_group():
    file = described(packed(pa.table({"n": pa.repeat(1, 140_000)})))
    format = Parquet(batches=True)
    shares = [list(map(len, read([one], format))) for one in planned([file], 2, format)]
    assert shares == [[65_536], [65_536, 8928]]


def schemas(file_ranges, columns):
    meter = Meter()
    read(file_ranges, Parquet(columns), meter=meter)
    return [pa.ipc.read_schema(pa.py_buffer(schema)) for schema in meter.input_schemas]


@pytest.mark.parametrize("count", [0, 1, 3])
def test_every_task_reports_the_schema_that_it_reads(count):
    schema = pa.schema({"n": pa.uint16(), "x": pa.float32()}, {"written by": "me"})
    table = pa.Table.from_pylist([{"n": 1, "x": 1}] * count, schema)
    file = replace(described(packed(table)), source="p=1/f")
    for columns, expected in [
        (None, {"n": pa.uint16(), "x": pa.float32(), "p": pa.string()}),
        (["x"], {"x": pa.float32()}),
        ({"p": int, "n": int}, {"p": pa.int64(), "n": pa.int64()}),
    ]:
        for file_range in planned([file], 3, Parquet()):
            (found,) = schemas([file_range], columns)
            assert found == pa.schema(expected)
            assert not found.metadata


@pytest.mark.parametrize("columns", [None, ["n", "other"], {"n": date, "other": int}])
def test_a_file_with_no_rows_is_empty_whatever_is_asked(columns):
    for table in pa.table({}), pa.table({"n": pa.array([], pa.int8())}):
        assert rows(described(packed(table)), columns) == []
