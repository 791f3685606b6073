"""`--limit N` reads the first N records of each input."""

import gzip
import io
import json
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cartwheel import Items, JobFailed
from tests.engine.readers.reading import rejected
from tests.support.commands import invoke
from tests.support.jobs import WORDCOUNT, files, rows


def job(write, format="Lines()", value="record"):
    source = f"""
    from cartwheel import *
    Input = {format}
    def Map(source, record):
        count("records")
        yield (), {value}
    Reduce = None
    """
    return write("job.py", source)


def values(client, plugin, inputs, **options):
    return [value for _, value in rows(client, plugin, inputs, **options)]


def lines(numbers, form="{}"):
    return "".join(form.format(number) + "\n" for number in numbers)


def parquet(numbers):
    sink = io.BytesIO()
    pq.write_table(pa.table({"n": pa.array(numbers, pa.int64())}), sink, row_group_size=4)
    return sink.getvalue()


def zipped(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in sorted(members, reverse=True):
            archive.writestr(name, members[name])
    return sink.getvalue()


def tarred(members):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w:gz") as archive:
        for name in sorted(members, reverse=True):
            info = tarfile.TarInfo(name)
            info.size = len(members[name])
            archive.addfile(info, io.BytesIO(members[name].encode()))
    return sink.getvalue()


def halves(numbers):
    return {"a.txt": lines(numbers[:3]), "b.txt": lines(numbers[3:])}


# For each: a suffix, the file of some numbers, and a record's number. None makes a bad record.
FORMATS = {
    "Lines()": ("txt", lines, "int(record)"),
    "JsonLines()": ("jsonl.gz", lambda ns: gzip.compress(lines(ns).encode()), "record"),
    "Csv({'n': int})": ("csv", lambda ns: "n,m\n" + lines(ns, "{},x"), "record['n']"),
    "Tsv({'n': int})": ("tsv", lines, "record['n']"),
    "Parquet({'n': int})": ("parquet", parquet, "record['n']"),
    "Csv({'n': int}, header=False)": ("zip", lambda ns: zipped(halves(ns)), "record['n']"),
    "Lines( )": ("tgz", lambda ns: tarred(halves(ns)), "int(record)"),
    "lambda file: map(int, file)": ("bin", lines, "record"),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("limit", "maps"), [(1, None), (10, 3), (13, None), (13, 50)])
def test_the_first_records_are_read_and_a_bad_one_after_them_is_not_met(
    write, inline, format, limit, maps
):
    suffix, content, value = FORMATS[format]
    write(f"in/a.{suffix}", content(list(range(10))))
    write(f"in/b.{suffix}", content([10, 11, 12, None, 14]))
    write(f"in/c.{suffix}", b"\xff is not even a file of the format")
    summary = inline.submit(job(write, format, value), "in", limit=limit, maps=maps)
    assert [value for _, value in summary.results()] == list(range(limit))
    assert summary.counters == {"records": limit}


@pytest.mark.parametrize("maps", [None, 4])
def test_a_limit_beyond_the_input_reads_it_all(write, inline, maps):
    inputs = files(write, "a\n", "", "b\nc\n")
    assert values(inline, job(write), inputs, limit=1 << 62, maps=maps) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("format", "value"), [("WholeFiles()", "record"), ("Paths()", "record.read_text()")]
)
def test_a_file_may_be_a_record(write, inline, format, value):
    inputs = files(write, "a", "", "c", b"\xff")
    assert values(inline, job(write, format, value), inputs, limit=3) == ["a", "", "c"]


@pytest.mark.parametrize("maps", [None, 3])
def test_batches_count_by_their_rows(write, inline, maps):
    inputs = [write("a.parquet", parquet(range(6))), write("b.parquet", parquet([6, 7, None]))]
    plugin = job(write, "Parquet({'n': int}, batches=True)", "record['n'].to_pylist()")
    assert values(inline, plugin, inputs, limit=8, maps=maps) == [[0, 1, 2, 3], [4, 5], [6, 7]]


def test_each_input_of_a_flow_has_the_limit(write, inline):
    flow = """
    from cartwheel import Items
    def Flow(text, items, pairs):
        return text.read().union(items.read(), pairs.read(), Items("x y z".split()).read())
    """
    pairs = inline.submit(job(write), write("earlier", "p\nq\nr\n"))
    inputs = {"text": files(write, "a\n", "b\nc\n"), "items": Items(range(9)), "pairs": pairs}
    assert values(inline, write("flow.py", flow), inputs, limit=2) == [*"ab", 0, 1, *"pqxy"]


@pytest.mark.parametrize("maps", [None, 4])
def test_errors_and_rejects_keep_their_lines_and_bad_records_count(write, inline, maps):
    inputs = files(write, "1\n{\n3\n", "4\n\n[\n6\n{\n")
    plugin = job(write, "JsonLines()")
    summary = inline.submit(plugin, inputs, limit=6, maps=maps, skip_bad=2)
    assert [value for _, value in summary.results()] == [1, 3, 4, 6]
    assert rejected(summary, "source", "line") == [("in/00", 2), ("in/01", 3)]
    with pytest.raises(JobFailed, match="in/01, line 3 is not valid JSON"):
        inline.submit(plugin, inputs[1], limit=2, maps=maps)


def test_only_the_empty_rows_within_the_sample_are_counted(write, inline):
    table = write("in.csv", "a,b\n1,2\n,\n3,4\n,\n,\n5,6\n")
    assert inline.submit(job(write, "Csv()"), table, limit=2).empty_rows == 1


def test_a_zips_member_is_unpacked_only_as_far_as_it_is_read(write, inline):
    data = bytearray(zipped({"a.txt": lines(range(200_000))}))
    data[-5000] ^= 0xFF
    archive = write("in.zip", bytes(data))
    assert values(inline, job(write), archive, limit=2) == ["0", "1"]
    with pytest.raises(JobFailed, match="is damaged or cut short"):
        inline.submit(job(write), archive, limit=200_000)


def test_only_the_start_of_a_url_is_fetched(write, inline, bucket, monkeypatch):
    from cartwheel.worker import host

    touched = []
    for name in ("read_block", "check_unchanged"):
        real = getattr(host, name)

        def noting(file, *block, real=real):
            touched.append((file.path[-1], *block))
            return real(file, *block)

        monkeypatch.setattr(host, name, noting)
    for name in "ab":
        bucket.put(f"in/{name}", b"line\n" * 1_000_000)
    assert values(inline, job(write), f"{bucket.url}/in", limit=2) == ["line"] * 2
    assert touched == [("a", 0), ("a",)]


def test_a_costly_map_over_a_sample_uses_every_slot(write, consul, gates):
    source = """
    import time
    from gates import GATES, arrive, os
    def Map(source, line):
        arrive("mapping")
        if len({name.split("-")[1] for name in os.listdir(GATES)}) < 2:
            time.sleep(0.1)
        yield int(line), None
    Reduce = None
    """
    inputs = files(write, lines(range(5)), lines(range(5, 70)), lines(range(70, 100_000)))
    summary = consul.submit(write("job.py", source), inputs, limit=150)
    assert [key for key, _ in summary.results()] == list(range(150))
    assert summary.stats["stages"][0]["workers"] == 2


def test_the_summary_and_the_report_say_that_it_was_a_sample(write):
    arguments = WORDCOUNT, write("text", "a\nb\nc\n"), "--cluster", "inline", "--limit", 2
    done = invoke("run", *arguments, "--report", "report.json")
    assert done.stdout == "a\t1\nb\t1\n"
    assert "sample  at most the first 2 records of each input" in done.stderr
    assert json.loads(Path("report.json").read_text())["limit"] == 2
    assert "records 1 to 2 of text" in invoke("run", *arguments, "--dry-run").stdout
