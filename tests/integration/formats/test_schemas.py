"""A declared schema gives an output its columns, and refuses the first row that does not fit."""

import enum
import json
import os
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NewType, NotRequired, TypedDict
from uuid import UUID

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest

import cartwheel
from cartwheel import Csv, Parquet, Plugin, Sum
from tests.support.formats import emitting, records

ID = UUID(int=7)
DAY = date(2024, 5, 6)
SCHEMA = {
    "id": UUID,
    "day": date,
    "amount": pa.decimal128(12, 2),
    "coupon": str | None,
    "tags": list[str],
}
ROW = {"tags": ["a"], "amount": Decimal("10.5"), "day": DAY, "id": ID}
ARROW = pa.schema(
    {
        "id": pa.uuid(),
        "day": pa.date32(),
        "amount": pa.decimal128(12, 2),
        "coupon": pa.string(),
        "tags": pa.list_(pa.string()),
    }
)


@dataclass
class AsDataclass:
    id: UUID
    day: date
    amount: Annotated[Decimal, pa.decimal128(12, 2)]
    coupon: str | None
    tags: list[str]


class AsTypedDict(TypedDict):
    id: UUID
    day: date
    amount: Annotated[Decimal, pa.decimal128(12, 2)]
    coupon: NotRequired[str]
    tags: list[str]


class AsNamedTuple(NamedTuple):
    id: UUID
    day: date
    amount: Annotated[Decimal, pa.decimal128(12, 2)]
    coupon: str | None
    tags: list[str]


class AsModel(pydantic.BaseModel):
    id: UUID
    day: date
    amount: Annotated[Decimal, pa.decimal128(12, 2)]
    coupon: str | None
    tags: list[str]
    password: str = pydantic.Field("hunter2", exclude=True)


class Point(NamedTuple):
    x: int
    y: float


class Size(enum.Enum):
    SMALL = "S"


def rows(*values, **parts):
    return emitting([((), value) for value in values], **parts)


def stages(summary):
    return [stage["name"] for stage in summary.stats["stages"]]


@pytest.mark.parametrize("schema", [SCHEMA, ARROW, AsDataclass, AsTypedDict, AsNamedTuple, AsModel])
def test_each_kind_of_schema_gives_the_same_table_in_one_pass(inline, schema):
    is_class = schema in (AsDataclass, AsNamedTuple, AsModel)
    row = schema(**ROW, coupon=None) if is_class else ROW
    summary = inline.submit(*rows(row, columns=schema), output="out", format="parquet")
    table = pq.read_table("out/part-00000.parquet")
    assert table.schema == ARROW
    assert table.to_pylist() == [ROW | {"coupon": None}]
    assert stages(summary) == ["map"]


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("o.csv", f'id,day,amount,coupon,tags\n{ID},2024-05-06,10.5,,"[""a""]"\n'),
        ("o.tsv", f'{ID}\t2024-05-06\t10.5\t\t["a"]\n'),
        (
            "o.jsonl",
            f'{{"id":"{ID}","day":"2024-05-06","amount":10.5,"coupon":null,"tags":["a"]}}\n',
        ),
    ],
)
def test_text_has_the_declared_columns_in_their_order(inline, output, text):
    summary = inline.submit(*rows(ROW, columns=SCHEMA), output=output)
    assert Path(output).read_text() == text
    assert stages(summary) == ["map"]


def test_a_day_with_no_rows_has_the_declared_columns(inline):
    inline.submit(*rows(columns=SCHEMA), output="o.parquet")
    assert pq.read_table("o.parquet").schema == ARROW
    inline.submit(*rows(columns=SCHEMA), output="o.csv")
    assert Path("o.csv").read_text() == "id,day,amount,coupon,tags\n"


@pytest.mark.parametrize(("format", "reader"), [("csv", Csv), ("parquet", Parquet)])
def test_undeclared_it_has_none_and_the_next_job_reads_it_as_empty(inline, format, reader):
    summary = inline.submit(*rows(), output="out", format=format)
    assert summary.to_arrow().num_columns == 0
    assert records(inline, "out", reader({"id": int})) == []


@pytest.mark.parametrize("output", [None, "o.tsv", "o.txt", "o.csv", "o.jsonl", "o.parquet"])
def test_every_output_is_held_to_the_schema(inline, output):
    message = r"the column 'day' is date, but holds the str '6 May'.*\nat numbers, line 2"
    with pytest.raises(cartwheel.JobFailed, match=message):
        inline.submit(*rows(ROW, ROW | {"day": "6 May"}, columns=SCHEMA), output=output)
    assert os.listdir() == ["numbers"]


@pytest.mark.parametrize(
    ("declared", "good", "bad", "message"),
    [
        (int, 1, 1.0, "'x' is int64, but holds the float 1.0"),
        (int, 1, True, "holds the bool True"),
        (int, 1, None, "is None or missing"),
        (int, 1, 2**63, "9223372036854775808 is out of its range"),
        (pa.uint8(), 255, -1, "-1 is out of its range"),
        (float, 1, 2**53 + 1, "9007199254740993 is too large"),
        (pa.float32(), 0.1, 1e39, r"1e\+39 is out of its range"),
        (pa.decimal128(4, 2), Decimal("1.500"), Decimal("1.505"), r"1.505'\) has more places"),
        (pa.decimal128(4, 2), 99, Decimal(100), "is too large"),
        (pa.decimal128(4, 2), 99, Decimal("1." + "0" * 90), "has too many digits"),
        (Decimal, Decimal("1.5"), Decimal(1) / 3, r"declare another pyarrow.decimal128"),
        (Decimal, Decimal("1.5"), 1.5, "holds the float 1.5"),
        (date, DAY, datetime(2024, 5, 6, 7), "holds the datetime"),
        (pa.timestamp("ms"), datetime.min, datetime.max, "is more precise"),
        (pa.timestamp("ns"), datetime(2000, 1, 1), datetime.min, "is out of its range"),
        (Annotated[datetime, UTC], datetime.now(UTC), datetime.min, "holds the datetime"),
        (timedelta, timedelta(1), timedelta.max, "is out of its range"),
        (pa.binary(2), b"ab", b"abc", "has another length"),
        (list[int], [], [1, None], "'x.item' is int64, but is None"),
        (dict[str, int], {"a": 1}, {"b": "c"}, "'x.value' is int64, but holds the str 'c'"),
        ({"a": int}, {"a": 1}, {"a": 1, "b": 2}, "'x.b' is not in the schema"),
        ({"a": int, "b": int | None}, {"a": 1}, {"b": 2}, "'x.a' is int64, but is None or missing"),
    ],
)
def test_nothing_is_rounded_or_cut_to_fit(inline, declared, good, bad, message):
    job = rows({"x": good}, {"x": bad}, columns={"x": declared})
    with pytest.raises(cartwheel.JobFailed, match=f"{message}.*\nat numbers, line 2"):
        inline.submit(*job, output="out", format="parquet", maps=1)
    assert os.listdir() == ["numbers"]


def test_after_a_shuffle_the_error_names_the_key(inline, write):
    plugin = Plugin(lambda _, w: [(w, 100)], Sum, columns={"word": str, "total": pa.int8()})
    with pytest.raises(cartwheel.JobFailed, match=r"'total' is int8, but 200 .*\nat key 'b'"):
        inline.submit(plugin, write("words", "a\nb\nb\n"), output="out.csv")


def test_a_row_that_does_not_fit_can_be_skipped(inline):
    job = rows({"x": 1}, {"x": "a"}, {"x": "b"}, {"x": 2}, columns={"x": int})
    summary = inline.submit(*job, output="out.parquet", skip_bad=2, maps=1)
    assert pq.read_table("out.parquet")["x"].to_pylist() == [1, 2]
    assert [json.loads(r)["line"] for r in Path(summary.rejects).read_text().splitlines()] == [2, 3]


def test_so_can_one_that_has_too_few_cells(inline):
    job = emitting([("a", (1, 2)), ("b", (1,))], columns={"k": str, "x": int, "y": int})
    assert inline.submit(*job, output="out.csv", skip_bad=1).rejected == 1
    assert Path("out.csv").read_text() == "k,x,y\na,1,2\n"


def test_a_plugin_takes_types_that_cannot_be_pickled(inline):
    schema = TypedDict("Row", {"user id": NewType("UserId", int)})
    assert inline.submit(*rows({"user id": 1}, columns=schema)).to_arrow()[0].type == pa.int64()


def test_a_dry_run_shows_the_stage_that_writes(inline, capsys):
    inline.submit(*rows(ROW), output="out.parquet", dry_run=True)
    assert "write: follows map, to the output" in capsys.readouterr().out


def test_nested_schemas_enums_and_open_types(inline):
    schema = {"at": datetime, "size": Size, "point": Point, "ids": list[UUID], "rest": Any}
    at = datetime(2024, 1, 1, tzinfo=UTC)
    job = emitting([(at, (Size.SMALL, Point(1, 2), [ID], {"a": 1}))], columns=schema)
    inline.submit(*job, output="out", format="parquet")
    assert duckdb.sql("from 'out/*.parquet'").fetchall() == [
        (at, "S", {"x": 1, "y": 2.0}, [ID], {"a": 1})
    ]


def test_a_tuple_in_a_declared_named_tuple_is_one_cell(inline):
    class Route(NamedTuple):
        stops: tuple[int, ...]
        ends: list[Point]

    inline.submit(*rows(Route((1, 2), [Point(3, 4)]), columns=Route), output="out.jsonl")
    assert Path("out.jsonl").read_text() == '{"stops":[1,2],"ends":[{"x":3,"y":4}]}\n'


@pytest.mark.parametrize("output", ["out.parquet", "out/"])
def test_none_stands_for_a_tuple_under_a_schema_too(inline, output):
    schema = {"k": int, "a": int | None, "b": str | None, "c": float}
    job = emitting([(1, (None, 0.5)), (2, ((3, "x"), 1.5))], columns=schema)
    summary = inline.submit(*job, output=output, format="parquet", maps=2)
    assert summary.to_arrow().to_pydict() == {
        "k": [1, 2],
        "a": [None, 3],
        "b": [None, "x"],
        "c": [0.5, 1.5],
    }


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": set[int]}, r"set\[int\] cannot be the type of the column 'x'"),
        ({"x": {"y": int | str}}, "cannot be the type of the column 'x.y'"),
        ({"x": "int"}, "'int' cannot be the type"),
        ({}, "one or more names"),
        ("word", "Columns must be a list of names"),
    ],
)
def test_a_bad_schema_is_refused_before_any_task(inline, columns, message):
    with pytest.raises(cartwheel.JobRefused, match=message):
        inline.submit(*rows(ROW, columns=columns), output="out.csv")
