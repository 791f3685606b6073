"""The first job gives a table its schema, and later jobs are held to it."""

from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cartwheel import JsonLines, Parquet
from tests.integration.tables.lake import days, in_duckdb, partitions, refused


def test_later_rows_are_written_in_the_types_of_the_table(put):
    put(days(1.5, x=0.5, note="a", tags=["b"], price=Decimal("1.25")))
    put([{"price": 3, "tags": [], "note": None, "x": 1, "day": 2}])
    put([pa.table({"x": [2], "day": [3]})])
    assert partitions() == ["day=1.5", "day=2.0", "day=3.0"]
    assert len({pq.read_schema(path) for path in Path("lake").rglob("part-*")}) == 1
    assert in_duckdb("select x, note, price from TABLE order by day") == [
        (0.5, "a", Decimal("1.25")),
        (1.0, None, 3),
        (2.0, None, None),
    ]


@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_later_text_has_the_columns_of_the_table_in_its_order(put, format):
    put(days(1, a=1, b="x", c=2.5), format=format)
    later = put([{"c": 3, "day": 2, "a": 4}], format=format)
    text = next(Path("lake/day=2").iterdir()).read_text()
    assert text == {"csv": "a,b,c\n4,,3\n", "tsv": "4\t\t3\n"}[format]
    assert later.to_arrow().to_pylist() == days(2, a=4, b=None, c=3)


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (days(3, n="3"), "'n' is int.*, but holds the str '3'"),
        (days(3, n=3.5), "'n' is int.*, but holds the float 3.5"),
        (days("3", n=3), "'day' is int.*, but holds the str '3'"),
        (days(1, n=1, extra=2), "'extra' is not in the schema"),
    ],
)
def test_rows_that_do_not_fit_change_nothing(put, format, rows, message):
    put(days(1, 2), format=format)
    refused(f"do not fit the table's schema: .*{message}", put, rows, format=format, overwrite=True)


def test_a_declared_table_holds_later_jobs_to_its_schema(put):
    put(days(1, n=0.5), {"day": int, "n": pa.field("n", pa.float32(), nullable=False)})
    refused("'n' is float32, but is None", put, days(2, n=None))
    refused("0.1 .* would be rounded", put, days(2, n=0.1))
    refused("is given as float64", put, [pa.table({"day": [2], "n": [0.1]})])
    put([pa.table({"day": [2], "n": pa.array([0.25], pa.float32())})])
    put(days(3, n=0.1), {"day": int, "n": pa.float32()})
    assert partitions() == ["day=1", "day=2", "day=3"]


def test_only_replacing_all_partitions_changes_the_schema_or_format(put, read):
    put(days(1, 2, n=1, note="a"))
    refused("format from parquet to csv", put, days("a", n=1), format="csv", overwrite=True)
    put(days(1, 2, 3, n="one", note=None), overwrite=True)
    put(days(4, n="four", note="b"))
    assert read(Parquet())[-2:] == [*days(3, n="one", note=None), *days(4, n="four", note="b")]
    put(days(1, 2, 3, 4), format="jsonl", overwrite=True)
    assert read(JsonLines()) == days(1, 2, 3, 4)


def test_a_column_of_nothing_but_none_must_be_declared(put):
    refused("'note' has nothing but None.* Declare it", put, days(1, note=None))
    refused("'tags' has a part that is always None or empty", put, days(1, tags=[]))
    put(days(1, note=None), {"day": int, "note": str | None})
    put(days(2, note="b"))
    assert in_duckdb("select note from TABLE order by day") == [(None,), ("b",)]


@pytest.mark.parametrize(
    ("kind", "empty", "full"),
    [
        (datetime | None, None, datetime(2024, 1, 1, tzinfo=UTC)),
        (list[datetime], [], [datetime(2024, 1, 1, tzinfo=UTC)]),
        (dict[str, Any], {}, {"a": 1}),
        (Any, {"inner": {}}, {"inner": {"a": 1}}),
    ],
    ids=str,
)
def test_a_type_that_no_value_has_shown_is_not_guessed(put, read, kind, empty, full):
    columns = {"day": int, "v": kind}
    refused("the type that later partitions must have is not", put, days(1, v=empty), columns)
    put(days(1, v=full), columns)
    put(days(1, v=empty), columns, overwrite=True)
    put(days(2, v=full), columns)
    assert read(Parquet())[1]["v"] == full


def test_an_empty_column_may_be_declared_in_full_or_be_text(put):
    naive = Annotated[datetime, pa.timestamp("us")] | None
    columns = {"day": int, "a": Annotated[datetime, UTC] | None, "b": naive, "c": dict[str, str]}
    put(days(1, a=None, b=None, c={}), columns)
    put(days(1, v={}), output="text", format="jsonl")
    put(days(2, v={"a": 1}), output="text", format="jsonl")
