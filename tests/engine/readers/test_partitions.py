"""The `name=value` folders below an input, as columns of text formats."""

import os
from dataclasses import replace
from datetime import date

import duckdb
import pytest

import cartwheel
from cartwheel import Csv, Plugin, Tsv
from cartwheel.model.execution.plan import FileRange
from tests.engine.readers.reading import described, read
from tests.support.formats import emitting, records
from tests.support.memory_store import MemoryStore, empty_bucket


def test_a_table_that_duckdb_has_partitioned(inline):
    duckdb.sql(
        "copy (from (values (1, date '2024-01-02', 'a/b é')) t(n, day, city)) "
        "to 'run=7' (format csv, partition_by (day, city))"
    )
    assert records(inline, "run=7", Csv()) == [{"n": "1", "day": "2024-01-02", "city": "a/b é"}]
    (row,) = records(inline, "run=7/", Csv({"day": date, "n": int}))
    assert list(row.items()) == [("day", date(2024, 1, 2)), ("n", 1)]
    assert records(inline, "run=7", Csv(["city"])) == [{"city": "a/b é"}]


@pytest.mark.parametrize(
    ("given", "names"),
    [("a=1/b=2", ["c"]), ("a=1/b=*/*/*.csv", ["b", "c"]), ("**/f.csv", ["a", "b", "c"])],
)
def test_only_the_folders_below_the_input_count(inline, write, given, names):
    write("a=1/b=2/c=3/f.csv", "n\n0\n")
    assert list(records(inline, given, Csv())[0]) == ["n", *names]


def test_on_an_object_store(inline):
    top = f"{empty_bucket()[0]}/a=1"
    MemoryStore.objects["bucket/a=1/b=2/c=3/f.csv"] = b"n\n0\n"
    assert records(inline, top, Csv()) == [{"n": "0", "b": "2", "c": "3"}]
    assert records(inline, f"{top}/b=2/*/f.csv", Csv()) == [{"n": "0", "c": "3"}]
    assert records(inline, f"{top}/b=2/c=3/f.csv", Csv()) == [{"n": "0"}]


COLUMNS = {"year": int, "n": int}


@pytest.mark.parametrize(
    ("folder", "content", "format", "expected"),
    [
        ("year=1995", "1\n", Tsv(COLUMNS), {"year": 1995, "n": 1}),
        ("year=1995", "n\n1\n", Tsv(COLUMNS), {"year": 1995, "n": 1}),
        ("year=1995", "1\n", Csv(COLUMNS, header=False), {"year": 1995, "n": 1}),
        ("year=__HIVE_DEFAULT_PARTITION__", "n\n1\n", Csv(["year"]), {"year": None}),
        ("year=__HIVE_DEFAULT_PARTITION__", "n\n1\n", Csv({"year": int | None}), {"year": None}),
        ("year=1995", "1\n", Tsv({"n": int, "year": int | None}), {"n": 1, "year": 1995}),
        ("year=1995", "1\n", Tsv(), ["1"]),
        # The file's own field wins.
        ("year=last", "2000\t1\n", Tsv(COLUMNS), {"year": 2000, "n": 1}),
        ("year=last", "2000,1\n", Csv(COLUMNS, header=False), {"year": 2000, "n": 1}),
        ("year=last", "n,year\n1,2000\n", Csv(COLUMNS), {"year": 2000, "n": 1}),
        ("year=last", "n,year\n1,\n", Csv(), {"year": "", "n": "1"}),
    ],
)
def test_a_folder_is_a_column(folder, content, format, expected):
    file = replace(described(content.encode()), source=f"in/{folder}/part", depth=1)
    assert read([FileRange(file, 0, file.size)], format) == [expected]


def test_a_missing_folder_value_needs_an_optional_column(inline, write):
    write("in/year=__HIVE_DEFAULT_PARTITION__/f.csv", "n\n1\n")
    with pytest.raises(cartwheel.CartwheelError, match=r"'year' is missing .* int \| None"):
        records(inline, "in", Csv(COLUMNS))


@pytest.mark.parametrize("row", [{"cc": "US", "k": "a"}, {"k": "a"}])
def test_a_manifest_says_whether_tsv_rows_have_their_folder(inline, row):
    format = Tsv({"cc": str, "k": str, "note": str | None})
    pairs = [((), tuple(row.values()))]
    flow = Plugin(flow=lambda files: {"cc=US": files.read().map(lambda *_: pairs).columns(*row)})
    inline.submit(flow, __file__, output="lake")
    assert records(inline, "lake", format)[0] == {"cc": "US", "k": "a", "note": None}
    os.remove("lake/_SUCCESS")
    os.remove("lake/cc=US/_SUCCESS")
    if "cc" in row:
        with pytest.raises(cartwheel.CartwheelError, match="may or may not have that column"):
            records(inline, "lake", format)
    else:
        assert records(inline, "lake", format)[0] == {"cc": "US", "k": "a", "note": None}


@pytest.mark.parametrize("columns", [["k", "n"], ()])
def test_tsv_does_not_take_a_cell_for_the_folder_that_was_named(inline, columns):
    inline.submit(*emitting([("a", 1)], columns=columns), output="lake/day=1")
    format = Tsv(["day", "k", "n"])
    assert records(inline, "lake", format) == [{"day": "1", "k": "a", "n": "1"}]
    with pytest.raises(cartwheel.CartwheelError, match="name a folder above it"):
        records(inline, "lake/day=1", format)


def test_a_folder_that_does_not_give_the_column_is_named(inline, write):
    path = write("in/year=last/f.csv", "n\n1\n")
    with pytest.raises(
        cartwheel.CartwheelError, match="'year' is 'last', which is not a valid int"
    ):
        records(inline, "in", Csv(COLUMNS))
    with pytest.raises(cartwheel.CartwheelError, match="name a folder above it"):
        records(inline, path, Csv(COLUMNS))


@pytest.mark.parametrize("written_as", ["", "csv"])
@pytest.mark.parametrize("columns", [None, ["a"], COLUMNS])
def test_a_csv_file_of_no_bytes_has_no_rows(columns, written_as):
    file = replace(described(b""), written_as=written_as)
    assert read([FileRange(file, 0, 0)], Csv(columns)) == []
