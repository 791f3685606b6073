"""Parquet with declared columns."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, NotRequired, TypedDict
from uuid import UUID

import pyarrow as pa
import pytest

from cartwheel import Parquet
from cartwheel.engine.errors import InputError, PluginError
from tests.engine.readers.reading import cut, described, read
from tests.engine.readers.test_parquet import AS_SPARK_DOES, packed, rows

ID = UUID(int=7)
NOON = datetime(2024, 1, 2, 12)
POINT = pa.array([{"x": 1, "y": 2}, None])
COUNTS = pa.array([{"a": 1}, None, {"b": None}], pa.map_(pa.string(), pa.int8()))


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


def file_of(source="f", **columns):
    return replace(described(packed(pa.table(columns or {"n": [1]}))), source=source)


def batch_type(file, hint):
    (batch,) = read(cut(file), Parquet({"c": hint}, batches=True))
    return batch["c"].type


@pytest.mark.parametrize(
    ("text", "hint", "value", "arrow_type"),
    [
        ("1995", int, 1995, pa.int64()),
        ("07", pa.int8(), 7, pa.int8()),
        (2**63, pa.uint64(), 2**63, pa.uint64()),
        ("07", str, "07", pa.string()),
        ("07", Any, "07", pa.string()),
        ("1.5", float, 1.5, pa.float64()),
        ("1.5", pa.float32(), 1.5, pa.float32()),
        ("true", bool, True, pa.bool_()),
        ("1.50", Decimal, Decimal("1.50"), pa.decimal128(38, 2)),
        ("1.5", pa.decimal128(9, 2), Decimal("1.50"), pa.decimal128(9, 2)),
        ("2024-01-02", date, NOON.date(), pa.date32()),
        ("2024-01-02 12%3A00%3A00", datetime, NOON, pa.timestamp("us")),
        ("2024-01-02T12:00Z", datetime, NOON.replace(tzinfo=UTC), pa.timestamp("us", "UTC")),
        ("12:00", time, NOON.time(), pa.time64("us")),
        ("1:00:00", timedelta, timedelta(hours=1), pa.duration("us")),
        (ID, UUID, ID, pa.uuid()),
        ("__HIVE_DEFAULT_PARTITION__", int | None, None, pa.int64()),
        ("", date | None, None, pa.date32()),
        ("", str | None, "", pa.string()),
    ],
)
def test_folders_are_converted(text, hint, value, arrow_type):
    file = file_of(f"c={text}/f")
    assert repr(rows(file, {"c": hint, "n": int})) == repr([{"c": value, "n": 1}])
    assert batch_type(file, hint) == arrow_type


@pytest.mark.parametrize(
    ("text", "hint", "problem"),
    [
        ("x", int, "folder whose 'c' is 'x', which is not a valid int"),
        (2**63, int, "does not fit"),
        ("NaN", Decimal, "does not fit"),
        ("12:00+01:00", time, "does not fit"),
        ("300", pa.int8(), "without loss"),
        ("1.234", pa.decimal128(9, 2), "without loss"),
        ("__HIVE_DEFAULT_PARTITION__", int, r"Declare it as int \| None"),
    ],
)
def test_a_folder_that_does_not_convert_is_named(text, hint, problem):
    with pytest.raises(InputError, match=problem):
        rows(file_of(f"c={text}/f"), {"c": hint})


@pytest.mark.parametrize(
    ("stored", "hint", "values", "arrow_type"),
    [
        (pa.array([1], pa.int32()), int, [1], pa.int64()),
        (pa.array([2**63], pa.uint64()), int, [2**63], pa.uint64()),
        ([1, None], float | None, [1.0, None], pa.float64()),
        ([1.0], int, [1], pa.int64()),
        ([1], Decimal, [Decimal(1)], pa.decimal128(38, 0)),
        ([Decimal("1.0")], int, [1], pa.int64()),
        ([Decimal("1.50")], Decimal, [Decimal("1.50")], pa.decimal128(3, 2)),
        (pa.array(["a"]).dictionary_encode(), str, ["a"], pa.string()),
        (pa.array([1.5]).dictionary_encode(), float, [1.5], pa.float64()),
        ([b"a"], str, ["a"], pa.string()),
        (pa.array(["{}"], pa.json_()), str, ["{}"], pa.string()),
        (pa.array([ID.bytes], pa.binary(16)), UUID, [ID], pa.uuid()),
        (pa.array([NOON], pa.timestamp("ms")), datetime, [NOON], pa.timestamp("ms")),
        ([None], date | None, [None], pa.date32()),
        ([[]], list[int], [[]], pa.list_(pa.int64())),
        ([[1]], list, [[1]], pa.list_(pa.int64())),
        (pa.array([[1]], pa.large_list(pa.int8())), list[float], [[1.0]], pa.list_(pa.float64())),
        (COUNTS[:1], dict[str, int], [{"a": 1}], pa.map_(pa.string(), pa.int64())),
        (POINT, dict | None, POINT.to_pylist(), POINT.type),
        (
            POINT[:1],
            {"z": str | None, "y": float, "x": int},
            [{"z": None, "y": 2.0, "x": 1}],
            pa.struct({"z": pa.string(), "y": pa.float64(), "x": pa.int64()}),
        ),
    ],
)
def test_a_stored_column_is_converted_without_loss(stored, hint, values, arrow_type):
    file = file_of(c=stored)
    assert repr(rows(file, {"c": hint})) == repr([{"c": value} for value in values])
    assert batch_type(file, hint) == arrow_type


@pytest.mark.parametrize(
    ("stored", "hint", "problem"),
    [
        (["1"], int, "declared as int, but it is stored as string"),
        ([1], bool, "stored as int64"),
        ([NOON], date, "stored as timestamp"),
        ([NOON], Annotated[datetime, UTC], "stored as timestamp"),
        ([0.1], pa.float32(), "stored as double"),
        ([Decimal("0.1")], float, "stored as decimal"),
        ([["a"]], list[int], "stored as list"),
        ([2**53 + 1], float, "without loss"),
        ([1.5], int, "without loss"),
        ([float("nan")], int, "without loss"),
        ([Decimal("1.5")], int, "without loss"),
        ([Decimal(2**63)], int, "without loss"),
        ([[300]], pa.list_(pa.int8()), "without loss"),
        ([NOON.replace(microsecond=1)], pa.timestamp("ms"), "without loss"),
        ([b"\xff"], str, "without loss"),
        ([b"short"], UUID, "without loss"),
        ([1, None], int, r"it has nulls. Declare it as int \| None"),
        ([[None, 1]], list[int], "its item has nulls"),
        (COUNTS, dict[str, int] | None, "its value has nulls"),
        (POINT[:1], {"z": int}, "its field 'z' has nulls"),
    ],
)
def test_a_column_that_does_not_fit_is_named(stored, hint, problem):
    for batches in False, True:
        with pytest.raises(InputError, match=f"in f, the column 'c' .*{problem}"):
            read(cut(file_of(c=stored)), Parquet({"c": hint}, batches))


def test_only_an_optional_column_may_be_lacking():
    file = file_of()
    for hint, arrow_type in [
        (UUID | None, pa.uuid()),
        (list[int] | None, pa.list_(pa.int64())),
        (dict | None, pa.map_(pa.string(), pa.null())),
        (pa.uint8(), pa.uint8()),
    ]:
        assert rows(file, {"c": hint}) == [{"c": None}]
        assert batch_type(file, hint) == arrow_type
    with pytest.raises(InputError, match=r"f has no column 'c'. It has \['n'\].* int \| None"):
        rows(file, {"c": int})


def test_a_class_or_an_arrow_schema_declares_columns():
    @dataclass
    class Point:
        x: int

    @dataclass
    class Sale:
        year: int
        at: Point | None

    class Coupon(TypedDict):
        year: int
        code: NotRequired[str]

    file = file_of("year=1995/f", at=POINT)
    assert rows(file, Sale) == [{"year": 1995, "at": {"x": 1}}, {"year": 1995, "at": None}]
    assert rows(file, Coupon) == [{"year": 1995, "code": None}] * 2
    assert rows(file, pa.schema({"year": pa.int16()})) == [{"year": 1995}] * 2


def test_a_declared_datetime_keeps_the_nanoseconds_of_int96():
    file = described(packed(pa.table({"c": pa.array([1], pa.timestamp("ns"))}), **AS_SPARK_DOES))
    assert rows(file, {"c": datetime})[0]["c"].value == 1


def test_enums_give_their_members():
    file = file_of("p=l/f", c=["s", None], all=[["l"], []])
    assert read(cut(file), Parquet({"p": Size, "c": Size | None, "all": list[Size]})) == [
        {"p": Size.LARGE, "c": Size.SMALL, "all": [Size.LARGE]},
        {"p": Size.LARGE, "c": None, "all": []},
    ]
    with pytest.raises(InputError, match="in 'c', 'xl' is not a valid Size"):
        read(cut(file_of(c=["xl"])), Parquet({"c": Size}))


@pytest.mark.parametrize("columns", ["name", 3, int, [1], {"n": 3}, {}])
def test_columns_that_are_neither_names_nor_types_are_refused(columns):
    with pytest.raises(PluginError):
        Parquet(columns)
