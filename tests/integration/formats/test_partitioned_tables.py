"""`partition_by` writes Hive's folders, which other tools and later jobs read, and add to."""

import json
import math
import os
import shutil
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Csv, Items, JsonLines, Parquet, Plugin, Tsv
from cartwheel.engine.planning import table_schema
from cartwheel.engine.writers import partitioned_chunks
from cartwheel.model.limits import LIMITS
from tests.support.commands import invoke
from tests.support.formats import passing_on

FORMATS = ["parquet", "csv", "tsv", "jsonl"]
ETL = """
from datetime import date

def Map(source, line):
    day, number = line.split()
    yield (), {"day": date.fromisoformat(day), "number": int(number)}

Reduce = None
"""


@pytest.fixture
def put(inline):
    """`put(rows)` writes them to the table `lake`, by day."""

    def put(rows, columns=None, **options):
        options = {"output": "lake", "format": "parquet", "partition_by": "day"} | options
        return inline.submit(passing_on(columns), Items(rows), **options)

    return put


@pytest.fixture
def read(inline):
    def read(format, source="lake"):
        job = inline.submit(Plugin(lambda _, row: [((), row)], None, input=format), source)
        return [row for _, row in job.results()]

    return read


def days(*numbers, **cells):
    return [{"day": number, **(cells or {"n": number})} for number in numbers]


def partitions(table="lake"):
    return sorted({str(path.parent.relative_to(table)) for path in Path(table).rglob("part-*")})


def snapshot():
    """Return what would show any change to the files here."""
    files = filter(Path.is_file, Path().rglob("*"))
    return {path: (path.stat().st_ctime_ns, path.read_bytes()) for path in files}


def refused(message, job, *arguments, **options):
    before = snapshot()
    with pytest.raises(cartwheel.CartwheelError, match=message):
        job(*arguments, **options)
    assert snapshot() == before


def in_duckdb(query, table="lake"):
    return duckdb.sql(query.replace("TABLE", f"read_parquet('{table}/**/*.parquet')")).fetchall()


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
        ({"partition_by": "dya"}, r"no column 'dya' to partition by. The rows have \['day', 'n'\]"),
        ({"partition_by": "dya", "columns": {"day": int, "n": int}}, "no column 'dya'"),
        ({"partition_by": "day,n"}, "leaves nothing for the files"),
    ],
)
def test_requests_that_are_refused(put, options, message):
    refused(message, put, days(1), **options)


@pytest.mark.parametrize("format", FORMATS)
def test_partitions_are_added_and_replaced(put, read, format):
    first = put(days(1, 2, 3, n="old"), format=format)
    untouched = {path: file for path, file in snapshot().items() if "day=1" in str(path)}
    added = put(days(4, n="added"), format=format)
    refused("already has day=2, day=3. To replace", put, days(2, 3, 5, n="new"), format=format)
    replaced = put(days(2, 5, n="new"), format=format, overwrite=True)
    counts = [job.outputs[0] for job in (first, added, replaced)]
    assert [(c["partitions"], c["kept_partitions"]) for c in counts] == [(3, 0), (1, 3), (2, 3)]
    assert untouched.items() <= snapshot().items()
    assert len(list(Path("lake").rglob("part-*"))) == 5

    schema = {"day": int, "n": str}
    readers = {"parquet": Parquet(), "csv": Csv(schema), "tsv": Tsv(schema), "jsonl": JsonLines()}
    assert [row["n"] for row in read(readers[format])] == ["old", "new", "old", "added", "new"]
    assert read(readers[format], added) == added.to_arrow().to_pylist() == days(4, n="added")
    with pytest.raises(cartwheel.CartwheelError, match="replaced partitions that this one wrote"):
        first.to_arrow()


def test_a_job_with_no_rows_changes_no_partition(put, read):
    assert put([]).to_arrow().num_rows == 0
    put(days(1))
    nothing = put([], overwrite=True)
    assert (nothing.outputs[0]["partitions"], nothing.outputs[0]["kept_partitions"]) == (0, 1)
    assert nothing.to_arrow().column_names == ["day", "n"]
    assert read(Parquet(), nothing) == []
    assert read(Parquet()) == days(1)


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


def test_a_narrow_float_has_one_folder_however_it_is_given(put):
    put(days(0.1, 0.5), {"day": pa.float32(), "n": float})
    batch = pa.table({"day": pa.array([0.1], pa.float32()), "n": [1.0]})
    refused("already has day=0.1", put, [batch])


@pytest.mark.parametrize("table", ["lake", "memory://empty-table/lake"])
def test_a_table_with_no_partitions_is_read_as_empty(put, read, table):
    put([], output=table)
    assert read(Parquet(), table) == []


@pytest.mark.parametrize("overwrite", [True, False])
def test_other_jobs_may_not_write_to_a_table(put, overwrite):
    put(days(1))
    for other in (None, "n"):
        refused(
            "only a job with --partition-by day",
            put,
            days(1),
            partition_by=other,
            overwrite=overwrite,
        )
    for inner in ("lake/day=1", "lake/day=2", "lake/day=1/more.parquet"):
        refused(
            "inside a partitioned table",
            put,
            days(1),
            output=inner,
            partition_by=None,
            overwrite=overwrite,
        )


def test_a_table_takes_the_place_of_an_empty_folder_or_a_plain_output(put, write):
    os.mkdir("lake")
    put(days(1))
    put(days(1), output="plain", partition_by=None)
    refused("already exists", put, days(2), output="plain")
    put(days(2), output="plain", overwrite=True)
    assert sorted(os.listdir("plain")) == ["_SUCCESS", "day=2"]
    write("lake/day=1/notes", "precious")
    refused("holds day=1/notes, which no job wrote", put, days(1), overwrite=True)


def test_a_partition_that_was_deleted_leaves_the_table_at_the_next_job(put, read):
    put(days(1, 2, 3))
    shutil.rmtree("lake/day=1")
    next(Path("lake/day=2").iterdir()).unlink()
    refused("is missing.* the next job .* keep _SUCCESS", read, Parquet())
    assert put(days(4)).outputs[0]["kept_partitions"] == 1
    put(days(2))
    assert read(Parquet()) == days(2, 3, 4)


def test_a_partition_is_checked_against_the_manifest_of_its_table(put, read):
    put(days(1, 2))
    part = next(Path("lake/day=2").iterdir())
    assert read(Parquet(), "lake/day=2") == read(Parquet(), str(part)) == days(2)
    part.write_bytes(part.read_bytes() + b" ")
    refused("is damaged", read, Parquet(), "lake/day=2")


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


def test_each_named_output_is_a_table(inline, write, put, read):
    flow = """
    def Flow(text, *, names: list[str]):
        rows = text.read().map(lambda _, day: [((), {"day": int(day), "n": 1})])
        totals = text.read().map(lambda _, day: [(day, 1)])
        return {name: totals if name == "totals" else rows for name in names}
    """

    def run(text, names=("a", "b"), **options):
        plugin, params = write("flow.py", flow), {"names": names}
        options |= {"output": "lake", "format": "parquet", "partition_by": "day"}
        return inline.submit(plugin, write("days", text), params=params, **options)

    run("1\n2")
    second = run("2\n3", overwrite=True)
    assert partitions() == [f"{name}/day={n}" for name in "ab" for n in (1, 2, 3)]
    assert [output["kept_partitions"] for output in second.outputs] == [1, 1]
    assert read(Parquet(), "lake/b") == days(1, 2, 3, n=1)
    assert read(Parquet(), second["a"]) == second.to_arrow("a").to_pylist() == days(2, 3, n=1)
    with pytest.raises(cartwheel.JobRefused, match="holds b, which this job does not write"):
        run("4", ["a"], overwrite=True)
    with pytest.raises(cartwheel.CartwheelError, match="in totals, there is no column 'day'"):
        run("4", ["a", "b", "totals"])
    refused("inside a partitioned table", put, days(4, n=1), output="lake/a")
    refused("holds a, b, which this job does not write", put, days(4, n=1))
    assert len(read(Parquet())) == 6
    shutil.rmtree("lake")
    put(days(1))
    with pytest.raises(cartwheel.JobRefused, match="is one table, and Flow has named outputs"):
        run("1", overwrite=True)


def test_a_table_on_an_object_store(put, read, bucket):
    url = f"{bucket.url}/lake"
    put(days("a/b", "é", "?x", None, n=1), output=url)
    second = put(days("é", "new", n=2), output=url, overwrite=True)
    files = bucket.contents()
    listed = [part["name"] for part in json.loads(files.pop("lake/_SUCCESS"))["parts"]]
    assert sorted(f"lake/{name}" for name in listed) == sorted(files)
    assert {row["day"]: row["n"] for row in read(Parquet(), url)} == {
        **dict.fromkeys(["a/b", "?x", None], 1),
        **dict.fromkeys(["é", "new"], 2),
    }
    assert read(Parquet(), second) == second.to_arrow().to_pylist() == days("new", "é", n=2)
    assert read(Parquet(), f"{url}/day=a%2Fb") == days("a/b", n=1)


def test_the_command_line_counts_the_partitions(write):
    command = ["run", write("etl.py", ETL), "log", "-o", "lake/", "--cluster", "inline"]
    command += ["--format", "csv", "--partition-by", "day"]
    write("log", "2024-01-01 1\n2024-01-02 2\n")
    assert "(2 rows in 2 partitions)" in invoke(*command).stderr
    write("log", "2024-01-03 3\n")
    assert "(1 row in 1 partition; 2 other partitions kept)" in invoke(*command).stderr


def test_a_resume_may_overwrite_without_mapping_again(local, write):
    options = {"output": "lake", "format": "csv", "partition_by": "day"}
    local.submit(write("etl.py", ETL), write("log", "2024-01-01 1\n2024-01-02 1\n"), **options)
    with pytest.raises(cartwheel.JobFailed, match=r"^the table already has") as failed:
        local.submit("etl.py", write("log", "2024-01-02 2\n"), **options)
    resumed = local.resume(failed.value.summary.job_id, overwrite=True)
    assert resumed.stats["stages"][0]["kept"] == (0,)
    assert resumed.to_arrow().to_pylist() == days(date(2024, 1, 2), number=2)

    failing = (
        "from cartwheel import Csv\nInput = Csv()\nReduce = None\ndef Map(_, row): yield 1 / 0"
    )
    with pytest.raises(cartwheel.JobFailed) as failed:
        local.submit(write("next.py", failing), resumed)
    write("next.py", failing.replace("1 / 0", "(), row"))
    rows = local.resume(failed.value.summary.job_id).results()
    assert list(rows) == [((), {"number": "2", "day": "2024-01-02"})]


def test_two_jobs_add_partitions_at_once(local, write, background):
    def add(day):
        log = write(f"log-{day}", f"2024-01-0{day} 1\n2024-02-0{day} 2\n")
        return local.submit(plugin, log, output="lake", format="csv", partition_by="day")

    plugin = write("etl.py", ETL)
    for job in [background(add, day) for day in (1, 2)]:
        job.result()
    assert len(partitions()) == len(json.loads(Path("lake/_SUCCESS").read_text())["parts"]) == 4


def test_a_sample_may_begin_a_table_and_never_changes_one(put):
    assert put(days(1, 2, n=1), limit=1).outputs[0]["partitions"] == 1
    refused("a sample would pass for whole", put, days(1, 2, n=2), limit=1, overwrite=True)
