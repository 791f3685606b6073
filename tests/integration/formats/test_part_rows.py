"""`part_rows` fills each part, in order, and changes nothing else about the rows."""

import json
from dataclasses import replace
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest

import cartwheel
from cartwheel import Items
from cartwheel.engine.task import packed_parts
from cartwheel.master.scheduler import assignments
from cartwheel.model.limits import LIMITS
from tests.support.formats import passing_on

ROWS = [{"n": n, "text": f'a "b",\n{n}', "tags": {"x": n} if n % 2 else None} for n in range(250)]


@pytest.fixture
def put(inline):
    def put(rows, columns=None, **options):
        return inline.submit(passing_on(columns), Items(rows), **{"output": "out"} | options)

    return put


def sizes(folder="out"):
    parts = json.loads(Path(folder, "_SUCCESS").read_text())["parts"]
    assert [Path(folder, part["name"]) for part in parts] == sorted(Path(folder).rglob("part-*"))
    return [part["rows"] for part in parts]


def joined(folder):
    return b"".join(path.read_bytes() for path in sorted(Path(folder).glob("part-*")))


@pytest.mark.parametrize("columns", [None, {"n": int, "text": str, "tags": dict | None}])
@pytest.mark.parametrize("format", ["tsv", "csv", "csv.gz", "jsonl", "json", "parquet", "txt"])
def test_parts_are_full_and_the_rows_are_the_same(put, format, columns):
    divided = put(ROWS, columns, format=format, part_rows=60, maps=3)
    whole = put(ROWS, columns, format=format, output="whole", maps=3)
    assert sizes() == [60, 60, 60, 60, 10]
    assert divided.to_arrow() == whole.to_arrow()
    assert divided.outputs == whole.outputs


@pytest.mark.parametrize("format", ["parquet", "tsv", "csv"])
def test_a_batch_counts_as_its_rows(put, format):
    batch = pa.table({"n": range(25)})
    summary = put([batch, batch], format=format, part_rows=20)
    assert sizes() == [20, 20, 10]
    assert summary.to_arrow().column(0).to_pylist() == [*range(25), *range(25)]


@pytest.mark.parametrize("format", ["parquet", "csv", "tsv", "jsonl"])
def test_each_partition_has_at_most_one_smaller_part(put, format):
    rows = [{"day": n % 5 // 3, "n": n} for n in range(250)]
    summary = put(rows, format=format, partition_by="day", part_rows=50, maps=2)
    assert sizes() == [50] * 5
    assert summary.to_arrow().to_pylist() == sorted(rows, key=lambda row: row["day"])
    put(rows[:3], format=format, partition_by="day", part_rows=2, overwrite=True)
    assert [len(list(Path(f"out/day={day}").iterdir())) for day in (0, 1)] == [2, 2]


def test_short_tuples_are_padded_as_in_any_output(put):
    pairs = [((1,), 1), ((2,), 2), ((3, 4), 5)]
    put(pairs, part_rows=1, maps=3)
    put(pairs, output="whole")
    assert joined("out") == joined("whole") == b"1\t\t1\n2\t\t2\n3\t4\t5\n"


@pytest.mark.parametrize("format", ["tsv", "csv"])
def test_an_output_with_no_rows_has_one_part(put, format):
    put([], ["a", "b"], format=format, part_rows=5)
    assert sizes() == [0]
    assert joined("out") == {"tsv": b"", "csv": b"a,b\n"}[format]


def test_each_workbook_has_a_header(put):
    put([{"n": n} for n in range(3)], format="xlsx", part_rows=2)
    sheets = [openpyxl.load_workbook(path).active for path in sorted(Path("out").glob("part-*"))]
    assert [list(sheet.values) for sheet in sheets] == [[("n",), (0,), (1,)], [("n",), (2,)]]


def test_several_tasks_write_a_large_output(put, monkeypatch):
    monkeypatch.setattr(assignments, "LIMITS", replace(LIMITS, range_bytes=100))
    summary = put(ROWS, format="parquet", part_rows=8, maps=7)
    assert summary.stats["stages"][-1]["tasks"] == 3
    assert max(sizes()) == 8
    assert sum(size < 8 for size in sizes()) <= 3
    assert summary.to_arrow().to_pylist() == ROWS


def test_a_row_that_cannot_be_written_is_named_by_its_place_or_set_aside(put):
    pairs = [(1, "a"), (2, "\ud800"), (3, "c")]
    with pytest.raises(cartwheel.CartwheelError, match=r"(?s)lone surrogate.*at Items, item 1"):
        put(pairs, part_rows=2)
    assert put(pairs, part_rows=2, skip_bad=1).rejected == 1
    assert joined("out") == b"1\ta\n3\tc\n"


def test_parts_on_an_object_store(put, bucket):
    summary = put(ROWS, format="jsonl", part_rows=100, output=f"{bucket.url}/out")
    assert [data.count(b"\n") for name, data in bucket.contents().items() if "part-" in name] == [
        100,
        100,
        50,
    ]
    assert summary.to_arrow().to_pylist() == ROWS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output": "out.csv"}, "--part-rows writes a folder"),
        ({"output": None}, "--part-rows writes a folder"),
        ({"format": "files"}, "files has no parts"),
    ],
)
def test_outputs_that_have_no_parts_are_refused(put, options, message):
    with pytest.raises(cartwheel.JobRefused, match=message):
        put(ROWS, part_rows=5, **options)


def test_too_many_parts_are_refused(put, monkeypatch):
    monkeypatch.setattr(packed_parts, "LIMITS", replace(LIMITS, output_parts=3))
    with pytest.raises(cartwheel.CartwheelError, match="Give a larger --part-rows"):
        put(ROWS, part_rows=5)
    assert not Path("out").exists()
