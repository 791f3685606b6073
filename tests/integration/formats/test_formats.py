"""Whole jobs from and to each format. DuckDB and pandas are the judges of what is written."""

import json
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Parquet, Plugin, Sum
from tests.support.commands import cartwheel_command, invoke
from tests.support.formats import copying, emitting, packed, values
from tests.support.jobs import WORDCOUNT, installs_on_clusters
from tests.support.pythons import other_python

TEXTS = ['a,"b"', " c ", "d\r\ne", "=1+1", "'é;😀"]
# Only later rows have a float, or the last column.
ROWS = [
    {"id": n, "text": text, "size": n + 0.5 if n > 2 else n, "day": date(2024, 1, n + 1)}
    | ({"late": True} if n == 4 else {})
    for n, text in enumerate(TEXTS)
]


@pytest.mark.parametrize(
    ("output", "format"),
    [
        ("out.csv", None),
        ("out.CSV.gz", None),
        ("out.jsonl.zst", None),
        pytest.param("out.parquet", None, marks=pytest.mark.install),
        ("out", "csv.gz"),
        ("out", "jsonl"),
        pytest.param("out", "parquet", marks=pytest.mark.install),
    ],
)
def test_other_tools_read_back_the_same_values(local, output, format):
    pairs = [(row["id"], {name: row[name] for name in list(row)[1:]}) for row in ROWS]
    local.submit(*emitting(pairs, columns=["id"]), output=output, format=format, maps=4)
    files = f"out/*.{format}" if format else output
    reader = next(name for name in ("csv", "json", "parquet") if name in files.lower())
    found = duckdb.sql(f"select * from read_{reader}('{files}')")
    assert found.columns == ["id", "text", "size", "day", "late"]
    assert found.fetchall() == [tuple(map(row.get, found.columns)) for row in ROWS]


@pytest.mark.parametrize("suffix", ["csv.bz2", "csv.xz", "jsonl.gz", "parquet"])
def test_pandas_does_too_and_so_do_we(inline, suffix):
    inline.submit(*emitting(list(enumerate(TEXTS))), output=f"out.{suffix}", maps=3)
    by_pandas, format = {
        "csv": (pd.read_csv, Csv({"key": int, "value": str})),
        "jsonl": (lambda path: pd.read_json(path, lines=True), JsonLines()),
        "parquet": (pd.read_parquet, Parquet()),
    }[suffix.partition(".")[0]]
    expected = [{"key": key, "value": text} for key, text in enumerate(TEXTS)]
    assert by_pandas(f"out.{suffix}").to_dict("records") == expected
    assert values(inline.submit(copying(format), f"out.{suffix}")) == expected


def test_a_parquet_column_takes_the_type_that_fits_every_part(inline):
    moment = datetime(2024, 1, 2, 3, tzinfo=UTC)
    first = {"big": 1, "list": [], "struct": {"a": 1}, "money": Decimal("1.5"), "at": None}
    last = {
        "big": 2**64,
        "list": [0.5],
        "struct": {"b": b"x"},
        "money": Decimal("0.25"),
        "at": moment,
    }
    inline.submit(*emitting([((), first), ((), last)]), output="out", format="parquet", maps=2)
    assert pq.read_table("out").to_pylist() == [
        first | {"struct": {"a": 1, "b": None}},
        last | {"struct": {"a": None, "b": b"x"}},
    ]


@pytest.mark.parametrize(
    ("pairs", "columns", "output", "message"),
    [
        ([(1, 1), (2, "a")], (), "o.parquet", "'value' holds both the int 1 .* and the str 'a'"),
        ([(1, date.min), (2, datetime.max)], (), "o.parquet", "both the date .* and the datetime"),
        ([(1, 0.5), (2, 2**60 + 1)], (), "o.parquet", "1152921504606846977 .* is too large"),
        ([(1, {1})], (), "o.parquet", "a set cannot be written as Parquet"),
        ([(1, {1})], (), "o.csv", "a set cannot be written as text"),
        ([(1, {"key": 2})], (), "o.jsonl", "two columns would be named 'key'"),
        ([((1, 2), 3)], ("a", "b"), "o.csv", "a pair spreads over 3"),
        ([(1, dict.fromkeys(range(10_001)))], (), "o.csv", "over 10,000 columns"),
    ],
)
def test_what_cannot_be_written_is_named(inline, pairs, columns, output, message):
    with pytest.raises(cartwheel.JobFailed, match=message):
        inline.submit(*emitting(pairs, columns=columns), output=output, maps=2)
    assert os.listdir() == ["numbers"]


def test_an_empty_output_still_has_its_columns(inline):
    for output in ("out.csv", "out.parquet"):
        inline.submit(*emitting([], columns=["word", "count"]), output=output)
    assert Path("out.csv").read_text() == "word,count\n"
    assert pq.read_table("out.parquet").column_names == ["word", "count"]


def test_a_union_has_one_header_and_each_output_its_own_columns(client, write):
    def flow(text):
        words = text.read().map(lambda _, line: [(line, 1)])
        return words.union(words.reduce(Sum).map(lambda word, n: [((word, word), n)]))

    def two(text):
        return {"all": flow(text), "listed": [("x", {"y": None})]}

    client.submit(Plugin(flow=flow), write("text", "a\na\n"), output="out.csv", maps=2)
    assert Path("out.csv").read_text() == "key,value,key_1,key_2\na,1,,\na,1,,\n,2,a,a\n"
    client.submit(Plugin(flow=two), "text", output="out", format="csv")
    assert Path("out/listed/part-00000.csv").read_text() == "key,y\nx,\n"


def test_csv_on_stdout(write):
    text = write("text", "b a")
    done = invoke("run", WORDCOUNT, text, "--format=csv", "--reducers=2", "--cluster=inline")
    assert done.stdout == "key,value\na,1\nb,1\n"


@installs_on_clusters
def test_parquet_is_split_by_row_group_and_needs_no_index(client, index, write):
    pq.write_table(
        pa.table({"n": range(100), "other": ["x"] * 100}), "in.parquet", row_group_size=10
    )
    summary = client.submit(copying(Parquet(["n"])), "in.parquet", maps=5)
    assert values(summary) == [{"n": n} for n in range(100)]
    assert summary.stats["stages"][0]["tasks"] == 5
    source = """
        from cartwheel import Parquet, Sum
        Input = Parquet(batches=True)
        def Map(source, batch): yield batch.num_rows, batch["n"].sum().as_py()
        Reduce = Sum
    """
    assert list(client.submit(write("job.py", source), "in.parquet").results()) == [(10, 4950)]


def test_a_column_that_is_only_in_folder_names_is_read_too(inline):
    pq.write_to_dataset(pa.table({"n": [1, 2], "city": ["a b", None]}), "in", ["city"])
    assert values(inline.submit(copying(Parquet()), "in")) == [
        {"n": 2, "city": None},
        {"n": 1, "city": "a b"},
    ]
    assert values(inline.submit(copying(Parquet(["city"])), "in")) == [
        {"city": None},
        {"city": "a b"},
    ]


def test_duckdb_does_not_take_an_apostrophe_for_a_quote(inline, write):
    inline.submit(WORDCOUNT, write("text", "'Tis boys' dog"), output="out.csv")
    assert duckdb.sql("select key from 'out.csv'").fetchall() == [("'Tis",), ("boys'",), ("dog",)]


def test_bad_parquet_is_named(inline, write):
    pq.write_table(pa.table({"n": [1]}), "in.parquet")
    with pytest.raises(cartwheel.JobFailed, match=r"has no column 'm'. It has \['n'\]"):
        inline.submit(copying(Parquet(["m"])), "in.parquet")
    with pytest.raises(cartwheel.JobFailed, match=r"cut\.parquet cannot be read as Parquet"):
        inline.submit(
            copying(Parquet()), write("cut.parquet", Path("in.parquet").read_bytes()[:-9])
        )


@pytest.mark.install
def test_zstd_on_another_python(write):
    job = write(
        "job.py",
        '# /// script\n# requires-python = "==3.12.*"\n# ///\n' + Path(WORDCOUNT).read_text(),
    )
    environment = os.environ | {"CARTWHEEL_PYTHONS": other_python("3.12")}
    done = cartwheel_command("run", job, write("text.zst", packed(b"a a", "zst")), env=environment)
    assert done.stdout == "a\t2\n", done.stderr


def test_each_input_of_a_flow_has_its_own_format(client, write):
    source = """
        import json
        from cartwheel import Csv, JsonLines, WholeFiles

        def Flow(table, lines, notes, array):
            return table.read(Csv({"n": lambda text: -int(text)})).union(
                lines.read(JsonLines()), notes.read(WholeFiles()), array.read(json.load)
            )
    """
    inputs = {
        "table": write("t.csv.gz", packed(b"n\n1\n", "gz")),
        "lines": write("l.jsonl", "[2]\n"),
        "notes": [write("a.txt", "3\n3"), write("b.txt", "")],
        "array": write("a.json", json.dumps([4, 5], indent=1)),
    }
    assert values(client.submit(write("job.py", source), inputs)) == [
        {"n": -1},
        [2],
        "3\n3",
        "",
        4,
        5,
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Input = Csv", r"write Csv\(\)"),
        ("input = Csv()", "Rename it to Input"),
        ("Input = 'csv'", "must be Lines"),
    ],
)
def test_slips_in_naming_the_format(inline, write, line, message):
    source = f"from cartwheel import Csv\n{line}\ndef Map(source, row): pass\nReduce = None"
    with pytest.raises(cartwheel.JobRefused, match=message):
        inline.submit(write("job.py", source), write("text", "a"))


def test_an_edit_that_hides_itself_still_fails_the_job(client, write):
    source = """
        import os

        def Map(source, line, *, path: str):
            before = os.stat(path)
            with open(path, "r+") as file:
                file.write("b")
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

        Reduce = None
    """
    params = {"path": os.path.abspath(write("text", "a"))}
    with pytest.raises(cartwheel.JobFailed, match="text changed after the job was submitted"):
        client.submit(write("job.py", source), "text", params=params)


def test_a_slash_at_the_end_makes_any_output_a_folder(inline):
    inline.submit(*emitting([("a", 1)]), output="out.csv/")
    assert Path("out.csv/part-00000.csv").read_text() == "key,value\na,1\n"
