"""Later jobs add to a table, or replace some of its partitions, and harm no others."""

import json
import os
import shutil
from datetime import date
from pathlib import Path

import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Parquet, Tsv
from tests.integration.tables.lake import FORMATS, days, partitions, refused, snapshot
from tests.support.commands import invoke

ETL = """
from datetime import date

def Map(source, line):
    day, number = line.split()
    yield (), {"day": date.fromisoformat(day), "number": int(number)}

Reduce = None
"""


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
