"""`partition_by` writes Hive's folders, which other tools read, and Cartwheel with their types."""

import math
import os
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Parquet, Tsv
from cartwheel.engine.planning import table_schema
from cartwheel.engine.writers import partitioned_chunks
from cartwheel.model.limits import LIMITS
from tests.integration.tables.lake import FORMATS, days, in_duckdb, partitions, refused


@pytest.mark.parametrize("format", ["parquet", "csv", "csv.gz", "jsonl", "jsonl.zst"])
def test_duckdb_and_pyarrow_read_and_prune(put, format):
    rows = [{"n": n, "year": 2023 + n % 2, "day": date(2024, 1, 1 + n % 3)} for n in range(300)]
    put(rows, format=format, partition_by="year,day", maps=3)
    assert partitions() == [f"year={y}/day=2024-01-0{d}" for y in (2023, 2024) for d in (1, 2, 3)]
    assert len(list(Path("lake").rglob("part-*"))) == 6
    wanted = [row["n"] for row in rows if row["year"] == 2023 and row["day"].day == 2]
    for unwanted in Path("lake").glob("year=2024/*/*.parquet"):
        unwanted.write_bytes(b"only a reader that prunes gets past this")
    if "zst" not in format:
        kind = format.partition(".")[0].replace("jsonl", "json")
        table = ds.dataset("lake", format=kind, partitioning="hive")
        found = table.to_table(
            filter=(ds.field("year") == 2023) & (ds.field("day") == "2024-01-02")
        )
        assert found["n"].to_pylist() == wanted
    query = f"select n from 'lake/*/*/*.{format}' where year = 2023 and day = date '2024-01-02'"
    assert [n for (n,) in duckdb.sql(query).fetchall()] == wanted


AWKWARD = [None, " ", "/", "a/b", ".", "..", "%", "%2F", "=", "a=b", "+", "é", "日本", "NULL"]


AWKWARD += ["NA", "a\nb", "\0", "\\", "*", "[1]", "?x#", "x._COPYING_", "_SUCCESS", "😀"]


def test_awkward_text_names_safe_folders(put):
    rows = [{"day": text, "n": n} for n, text in enumerate(AWKWARD)]
    put(rows)
    assert os.listdir() == ["lake"]
    assert len(partitions()) == len(os.listdir("lake")) - 1 == len(AWKWARD)
    assert in_duckdb("select day from TABLE order by n") == [(text,) for text in AWKWARD]
    in_arrow = ds.dataset("lake", partitioning="hive").to_table().sort_by("n")
    assert in_arrow["day"].to_pylist() == AWKWARD


VALUES = [
    (str, AWKWARD),
    (int, [-1, 0, 10, 2, None]),
    (bool, [True, False, None]),
    (float, [1.5, 2.0, -1e300]),
    (Decimal, [Decimal("1.50"), Decimal(100), Decimal("-0.001")]),
    (date, [date(2024, 2, 29), date(1, 1, 1)]),
    (datetime, [datetime(2024, 1, 1, 12), datetime(2024, 1, 1, 12, 0, 0, 5)]),
    (datetime, [datetime(2024, 1, 1, 12, tzinfo=UTC), None]),
    (time, [time(1, 2, 3)]),
    (timedelta, [timedelta(days=-2, seconds=1)]),
    (UUID, [UUID(int=1), UUID(int=2**127), None]),
]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("kind", "values"), VALUES, ids=[kind.__name__ for kind, _ in VALUES])
def test_values_read_back_with_their_type(put, read, format, kind, values):
    def typed(rows):
        return [(row["day"], type(row["day"])) for row in sorted(rows, key=lambda row: row["n"])]

    rows = [{"day": value, "n": n} for n, value in enumerate(values)]
    schema = {"day": kind | None, "n": int}
    summary = put(rows, schema if len(values) % 2 else None, format=format)
    table = summary.to_arrow()
    assert table.column_names == ["day", "n"]
    assert typed(table.to_pylist()) == typed(rows)
    reader = {"parquet": Parquet(), "csv": Csv(schema), "tsv": Tsv(schema), "jsonl": JsonLines()}
    if format != "jsonl" or kind in (str, int, bool, float):
        assert typed(read(reader[format])) == typed(rows)


def test_equal_values_share_a_folder(put):
    put(days(Decimal("1.0"), Decimal("1.00"), 1, Decimal("-0"), n=1), output="exact")
    assert partitions("exact") == ["day=0", "day=1"]
    put(days(1, 1.0, -0.0, 0.0, n=1), output="floats")
    assert partitions("floats") == ["day=0.0", "day=1.0"]
    repeated = datetime(2024, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    put(days(repeated, repeated.replace(fold=1), repeated.astimezone(UTC), n=1), output="hours")
    assert partitions("hours") == [f"day=2024-10-27%200{h}%3A30%3A00%2B00%3A00" for h in (0, 1)]


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["de", "DE"], "differ only in letter case"),
        (["\u00e9", "e\u0301"], "Unicode form"),
        ([None, "__HIVE_DEFAULT_PARTITION__"], "would be read back as None"),
        (["", "a"], "Spark cannot read it"),
        ([1, "1"], "one type"),
        ([1, True], "one type"),
        (["x" * 252], "too long"),
        (["/" * 84], "too long"),
        ([math.nan], "not equal to itself"),
        ([[1]], "list .* cannot name a partition"),
        ([b"a"], "bytes .* cannot name a partition"),
        ([None], "nothing but None"),
    ],
)
def test_values_that_are_refused(put, format, values, message):
    refused(message, put, days(*values, n=1), format=format)


def test_a_value_may_not_collide_with_an_existing_partition(put):
    put([{"a": "de", "day": 1, "n": 1}], partition_by="a,day")
    colliding = [{"a": "DE", "day": 2, "n": 1}]
    refused("'a=de' and 'a=DE' differ", put, colliding, partition_by="a,day", overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "lake.parquet"}, "writes a folder"),
        ({"output": "-", "format": "csv"}, "writes a folder"),
        ({"output": None, "format": None}, "writes a folder"),
        *(({"format": name}, "writes tsv, csv, jsonl or parquet") for name in ("txt", "xlsx")),
        *(({"format": name}, "writes tsv, csv, jsonl or parquet") for name in ("json", "files")),
        ({"partition_by": "_day"}, "must begin with a letter"),
        ({"partition_by": "dya"}, r"no column 'dya' to partition by, only 'day', 'n'"),
        ({"partition_by": "dya", "columns": {"day": int, "n": int}}, "no column 'dya'"),
        ({"partition_by": "day,n"}, "leaves nothing for the files"),
    ],
)
def test_requests_that_are_refused(put, options, message):
    refused(message, put, days(1), **options)


def test_a_narrow_float_has_one_folder_however_it_is_given(put):
    put(days(0.1, 0.5), {"day": pa.float32(), "n": float})
    batch = pa.table({"day": pa.array([0.1], pa.float32()), "n": [1.0]})
    refused("already has day=0.1", put, [batch])


@pytest.mark.parametrize("format", FORMATS)
def test_the_cells_of_tuples_can_be_partitioned_by(put, format):
    pairs = [((n % 2, "x"), (n, None if n % 3 else 1.5)) for n in range(80)]
    table = put(pairs, ["day", "x", "n", "y"], format=format).to_arrow()
    rows = [(*key, *value) for key, value in sorted(pairs, key=lambda pair: pair[0])]
    assert [tuple(row.values()) for row in table.to_pylist()] == rows
    put([("a", 1)], format=format, partition_by="key", output="words")
    assert partitions("words") == ["key=a"]


def test_a_column_whose_place_varies_is_refused(put):
    pairs = [(1, ((2, 3), "a")), (1, (None, "b"))]
    refused("not at the same place in every row", put, pairs, ["k", "x", "y", "day"])


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["b", None, "a", "b"]),
        pa.array(["b", None, "a", "b"]).dictionary_encode(),
        pa.array([UUID(int=n).bytes for n in (2, 0, 1, 2)], pa.uuid()),
        pa.array([2, None, 1, 2], pa.timestamp("ms", "Europe/Berlin")),
        pa.array([2, None, 1, 2], pa.decimal128(5, 2)),
    ],
    ids=lambda column: str(column.type),
)
def test_batches_are_divided_and_keep_their_types(put, read, column):
    batch = pa.table({"n": pa.array(range(4), pa.int8()), "day": column, "odd": [0, 1, 0, 0]})
    table = put([batch, batch], partition_by="day,odd").to_arrow()
    assert table.schema == batch.schema
    assert len(partitions()) == 3
    assert sorted(read(Parquet()), key=lambda row: row["n"])[::2] == batch.to_pylist()
    assert table.to_pylist() == batch.take([1, 1, 2, 2, 0, 3, 0, 3]).to_pylist()


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_the_files_do_not_depend_on_the_tasks(put, format):
    rows = [{"day": n % 3 if n < 6000 else n % 100, "n": n} for n in range(9000)]
    tables = [
        put(rows, format=format, output=f"by-{tasks}", maps=tasks, reducers=tasks, memory="1M")
        for tasks in (1, 5)
    ]
    assert len(list(Path("by-5").rglob("part-*"))) == 100
    for summary in tables:
        assert summary.to_arrow().to_pylist() == sorted(rows, key=lambda row: row["day"])


def test_rows_keep_their_order_as_their_shapes_change(put):
    rows = [{}, pa.table({"day": [0.0, -0.0, 0.0], "n": [0, 1, 2]}), {"day": 0, "n": 3}]
    rows += [pa.table({"day": [1]}), {"day": 0, "n": 4, "more": {"x": 1}}, pa.table({"n": [9]})]
    table = put(rows, maps=1).to_arrow()
    assert table["n"].to_pylist() == [None, 9, 0, 1, 2, 3, 4, None]
    assert table["day"].to_pylist() == [None, None, 0, 0, 0, 0, 0, 1]


def test_too_many_partitions_are_refused(put, monkeypatch):
    for module in (partitioned_chunks, table_schema, cartwheel.model.job.tables):
        monkeypatch.setattr(module, "LIMITS", replace(LIMITS, partitions=3))
    refused("at most 50,000 partitions", put, days(1, 2, 3, 4), maps=1)
    refused("at most 50,000 partitions", put, days(1, 2, 3, 4), maps=4)
    put(days(1, 2, 3))
    refused("at most 50,000 partitions", put, days(4))


@pytest.mark.parametrize("columns", [None, {"n": int, "day": int, "text": str | None}])
def test_json_lines_are_those_of_a_plain_output_without_the_partition(put, columns):
    rows = [{"text": "a\r\n\x85\u2028", "day": 1, "n": n} for n in range(50)] + days(1) * 50
    put(rows, columns, format="jsonl", part_rows=30)
    put(rows, columns, format="jsonl", output="plain.jsonl", partition_by=None)
    parts = [part.read_bytes() for part in sorted(Path("lake/day=1").iterdir())]
    assert [part.count(b"\n") for part in parts] == [30, 30, 30, 10]
    assert b"".join(parts) == Path("plain.jsonl").read_bytes().replace(b'"day":1,', b"")
