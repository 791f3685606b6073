"""Without a schema, a column's name and type follow from its values, and from the input's."""

from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Max, Parquet, Plugin, Sum
from cartwheel.model.limits import LIMITS
from tests.support.commands import invoke
from tests.support.formats import copying, emitting

COLUMNS = {
    "counts": ([{"a": 1}, {"b": 2, "a": None}, {}], pa.map_(pa.string(), pa.int32())),
    "labels": ([{"k": "v"}, None, {"l": "w"}], pa.map_(pa.string(), pa.string())),
    "id": ([UUID(int=1).bytes, None, UUID(int=2).bytes], pa.uuid()),
    "single": ([0.1, None, 2.5], pa.float32()),
    "half": ([0.5, 1.0, None], pa.float16()),
    "small": ([1, 65535, None], pa.uint16()),
    "hash": ([1, 2**64 - 1, None], pa.uint64()),
    "wide": ([Decimal("1.5"), Decimal(10**50), None], pa.decimal256(60, 3)),
    "money": ([Decimal("1.5"), None, None], pa.decimal128(9, 2)),
    "nothing": ([None] * 3, pa.int16()),
    "null": ([None] * 3, pa.null()),
    "at": ([1, None, 1000], pa.timestamp("ms", "Europe/Berlin")),
    "nano": ([1000, None, 1], pa.timestamp("ns")),
    "lag": ([1000, None, 1], pa.duration("ns")),
    "clock": ([1, None, 2], pa.time32("ms")),
    "vector": ([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "odd": ([{"a\0b": 1}] * 3, pa.struct({"a\0b": pa.int8()})),
    "text": (["a", None, ""], pa.large_string()),
    "category": (["a", "b", "a"], pa.dictionary(pa.int32(), pa.string())),
    "nested": (
        [{"m": [{1: 0.5}], "n": None}, None, {"m": [], "n": 1}],
        pa.struct({"m": pa.list_(pa.map_(pa.int8(), pa.float32())), "n": pa.int8()}),
    ),
}


class Visit(NamedTuple):
    user: str
    year: int


@dataclass
class Totals:
    pages: int
    last: Visit | None = None


# As in a notebook, so that no job has to ship the tests
Visit.__module__ = Totals.__module__ = "__main__"


def column_of(client, *values, **options):
    job = emitting([((), {"x": value}) for value in values])
    client.submit(*job, output="out.parquet", overwrite=True, **options)
    return pq.read_table("out.parquet")["x"]


@pytest.mark.parametrize("through", ["a map", "a shuffle"])
def test_a_copy_of_a_parquet_file_has_the_same_schema_and_values(inline, through):
    table = pa.table({name: pa.array(*column) for name, column in COLUMNS.items()})
    table = table.append_column(pa.field("required", pa.int8(), False), pa.array([1, 2, 3], "int8"))
    pq.write_table(table, "in.parquet", row_group_size=1)
    plugin = copying(Parquet())
    if through == "a shuffle":
        plugin = Plugin(flow=lambda f: f.read(Parquet()).map(lambda _, r: [((), r)]).sort())
    inline.submit(plugin, "in.parquet", output="out.parquet", maps=3)
    original, copy = pq.read_table("in.parquet"), pq.read_table("out.parquet")
    assert copy.schema == original.schema
    assert copy.to_pylist() == original.to_pylist()


def test_an_inputs_type_is_taken_only_if_every_value_fits_exactly(inline):
    types = {"n": pa.int8(), "x": pa.float32(), "m": pa.map_(pa.string(), pa.int8())}
    cells = {"n": [1, 100], "x": [0.5, 0.25], "m": [{"a": 1}, {"a": 100}]}
    pq.write_table(pa.table(cells, pa.schema(types)), "in.parquet", row_group_size=1)

    def changed(_, row):
        yield (), {"n": 2 * row["n"], "x": row["x"] / 5, "m": {"a": 2 * row["m"]["a"]}}

    inline.submit(Plugin(changed, None, input=Parquet()), "in.parquet", output="o.parquet", maps=2)
    table = pq.read_table("o.parquet")
    assert table.schema.types == [pa.int64(), pa.float64(), pa.struct({"a": pa.int64()})]
    assert table.to_pydict() == {"n": [2, 200], "x": [0.1, 0.05], "m": [{"a": 2}, {"a": 200}]}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([np.float32(0.1), None], pa.float32()),
        ([np.uint64(1), np.uint64(2**64 - 1)], pa.uint64()),
        ([np.ones(2, np.float32), np.ones(0, np.float32)], pa.list_(pa.float32())),
        ([np.eye(2, dtype=np.int8)], pa.list_(pa.list_(pa.int8()))),
        ([np.float32(0.5), 0.5], pa.float64()),
        ([np.int8(1), np.int16(1)], pa.int64()),
        ([1, 2**64], pa.decimal128(38, 0)),
        ([3, Decimal("0.25")], pa.decimal128(38, 2)),
        ([Decimal(1) / 3, Decimal(10**10)], pa.decimal256(76, 28)),
        ([None, [UUID(int=1)]], pa.list_(pa.uuid())),
        ([{"u": UUID(int=1)}, None] * 2, pa.struct({"u": pa.uuid()})),
    ],
    ids=str,
)
def test_the_type_holds_the_values_of_every_task(inline, values, expected):
    column = column_of(inline, *values, maps=2)
    assert column.type == expected
    assert column.to_pylist() == [v.tolist() if hasattr(v, "tolist") else v for v in values]


def test_dicts_are_maps_if_their_keys_are_not_a_few_names(inline):
    assert column_of(inline, {1: "a"}, {2: None}).type == pa.map_(pa.int64(), pa.string())
    names = [str(number) for number in range(LIMITS.columns + 1)]
    column = column_of(inline, {"a": 0.5}, dict.fromkeys(names, 1), maps=2)
    assert column.type == pa.map_(pa.string(), pa.float64())
    assert column[0].as_py() == [("a", 0.5)]


def test_a_decimal_that_no_type_holds_names_its_column_and_the_remedy(inline):
    with pytest.raises(cartwheel.JobFailed, match=r"column 'x' .* Round it, or declare"):
        column_of(inline, Decimal(1) / 3, Decimal(10**60))


def test_tasks_that_disagree_on_a_type_show_their_rows(inline):
    message = r"'x' holds both the int 1 \(in the row {'x': 1}\) and the str 'a' \(in the row"
    with pytest.raises(cartwheel.JobFailed, match=message):
        column_of(inline, 1, "a", maps=2)


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_the_partitions_of_a_table_share_one_schema(inline, write, format):
    outputs = {
        "date=1": [((), {"price": Decimal("10.5"), "share": 3})],
        "date=2": [((), {"price": Decimal("19.99"), "share": 0.4, "note": "new"})],
        "other": [((), {"share": "all"})],
    }
    inline.submit(Plugin(flow=lambda _: outputs), write("in", ""), output="out", format=format)
    found = duckdb.sql(f"select price::text, share, note from 'out/date=*/*.{format}'").fetchall()
    assert found[1] == ("19.99", 0.4, "new")
    assert duckdb.sql(f"from 'out/other/*.{format}'").fetchall() == [("all",)]


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.parquet"])
@pytest.mark.parametrize(
    ("pair", "row"),
    [
        ((Visit("a", 1), 2), {"user": "a", "year": 1, "value": 2}),
        (("k", Visit("a", 1)), {"key": "k", "user": "a", "year": 1}),
        ((Visit("a", 1), Totals(2)), {"user": "a", "year": 1, "pages": 2, "last": None}),
        (((), (Visit("a", 1), 2)), {"user": "a", "year": 1, "value_3": 2}),
        (
            ((), (Visit("a", 1), Visit("b", 2))),
            {"value_1": "a", "value_2": 1, "value_3": "b", "value_4": 2},
        ),
    ],
)
def test_records_and_named_tuples_name_their_columns(inline, output, pair, row):
    inline.submit(*emitting([pair]), output=output)
    found = duckdb.sql(f"from '{output}'")
    assert dict(zip(found.columns, found.fetchall()[0], strict=True)) == row
    assert found.columns == list(row)


def test_a_named_tuples_fields_come_through_a_shuffle_unless_columns_names_them(inline, write):
    def visits(_, line):
        yield Visit(line, 2024), 1

    inline.submit(Plugin(visits, Sum), write("in", "a\na\n"), output="own.csv")
    assert Path("own.csv").read_text() == "user,year,value\na,2024,2\n"
    inline.submit(Plugin(visits, Sum, columns=list("xyz")), "in", output="named.csv")
    assert Path("named.csv").read_text() == "x,y,z\na,2024,2\n"


def test_none_in_place_of_a_named_tuple_leaves_its_columns_empty(inline):
    inline.submit(*emitting([(1, None), (2, Visit("a", 3))]), output="out.csv", maps=2)
    assert Path("out.csv").read_text() == "key,user,year\n1,,\n2,a,3\n"


def test_chunks_with_other_columns_keep_their_awkward_text(inline):
    rows = [{"b": 'x,"y"\r\n'}, {"a": " ", "b": date.min}, {}, {"c": datetime.min, "a": "\0"}]
    job = emitting([((), row) for row in rows])
    inline.submit(*job, output="apart.csv", maps=4)
    inline.submit(*job, output="whole.csv", maps=1)
    assert Path("apart.csv").read_bytes() == Path("whole.csv").read_bytes()


@pytest.mark.parametrize(("reducer", "printed"), [(Sum, "1.10"), (Max, "0.60")], ids=repr)
def test_decimals_are_printed_exactly(write, reducer, printed):
    write("money.py", MONEY.format(reducer))
    run = invoke("run", "money.py", write("in", "0.50\n0.60\n"), "--cluster", "inline")
    assert run.stdout == f"total\t{printed}\n"


MONEY = """
from decimal import Decimal
from cartwheel import {0!r} as Reduce
def Map(source, line):
    yield "total", Decimal(line)
"""
