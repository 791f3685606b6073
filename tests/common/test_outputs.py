"""Output appears whole or not at all, and never at the cost of another file."""

import json
import os
import zlib
from pathlib import Path

import pytest

import cartwheel
from tests.support.jobs import WORDCOUNT

ROWS = "".join(f"{letter}\t1\n" for letter in "abcdef")


@pytest.fixture
def text(write):
    return write("data/text.txt", "f e d\nc b a\n")


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_folder_has_parts_and_a_manifest(client, text):
    summary = client.submit(WORDCOUNT, text, output="new/out", reducers=3)
    assert summary.output == os.path.realpath("new/out")
    names = [f"part-0000{number}.tsv" for number in range(3)]
    assert sorted(os.listdir("new/out")) == ["_SUCCESS", *names]
    parts = [Path("new/out", name).read_bytes() for name in names]
    assert b"".join(parts).decode() == ROWS
    assert json.loads(Path("new/out/_SUCCESS").read_text()) == {
        "version": 1,
        "job_id": summary.job_id,
        "format": "tsv",
        "columns": [],
        "parts": [
            {"name": name, "rows": part.count(b"\n"), "bytes": len(part), "crc32": zlib.crc32(part)}
            for name, part in zip(names, parts, strict=True)
        ],
    }
    assert sorted(os.listdir()) == ["data", "new"]


@pytest.mark.parametrize(
    ("name", "format", "content"),
    [("o.tsv", None, ROWS), ("O.TXT", None, "1\n" * 6), ("o.txt", "tsv", ROWS)],
)
def test_one_file(client, text, name, format, content):
    client.submit(WORDCOUNT, text, output=name, format=format, reducers=3)
    assert Path(name).read_text() == content
    assert set(os.listdir()) == {"data", name}


def test_overwriting_leaves_only_the_new_parts_and_keeps_the_mode(client, text):
    client.submit(WORDCOUNT, text, output="out", reducers=5)
    os.chmod("out", 0o700)
    client.submit(WORDCOUNT, text, output="out", reducers=2, overwrite=True)
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000.tsv", "part-00001.tsv"]
    assert os.stat("out").st_mode & 0o777 == 0o700
    assert sorted(os.listdir()) == ["data", "out"]


def test_overwriting_a_link_writes_where_it_leads(inline, text, write):
    os.symlink(write("real.tsv", "old"), "link.tsv")
    inline.submit(WORDCOUNT, text, output="link.tsv", overwrite=True)
    assert os.readlink("link.tsv") == "real.tsv"
    assert Path("real.tsv").read_text() == ROWS


@pytest.mark.parametrize("output", ["out", "out.tsv"])
def test_a_rerun_that_fails_leaves_the_old_output(local, text, write, output):
    local.submit(WORDCOUNT, text, output=output)
    plugin = write("job.py", "def Map(s, line): yield line, 1 / (line[0] == 'f')\nReduce = None")
    before = snapshot()
    with pytest.raises(cartwheel.JobFailed, match="ZeroDivisionError"):
        local.submit(plugin, text, output=output, overwrite=True, maps=2, max_tasks=1)
    with pytest.raises(cartwheel.JobFailed, match="ZeroDivisionError"):
        local.submit(plugin, text, output=f"missing/parents/{output}")
    assert snapshot() == before


@pytest.mark.parametrize(
    ("output", "overwrite", "message"),
    [
        ("earlier", False, "already exists.*--overwrite"),
        ("notes.txt", False, "already exists.*--overwrite"),
        ("data/text.txt", True, "would replace the input data/text.txt"),
        ("data", True, "would replace the input"),
        (".", True, "would replace the input"),
        ("link.txt", True, "would replace the input"),
        ("link", True, "would replace the input"),
        ("mine", True, "holds part-00000.tsv, which no job wrote"),
        ("added to", True, "holds notes, which no job wrote"),
        ("plain", True, "would be a folder of parts"),
        ("plain/out", True, "cannot write the output"),
        ("out.parquet.gz", False, "compressed already"),
        ("http://127.0.0.1/out", False, "must be a file or a folder"),
    ],
)
def test_outputs_in_the_way_are_refused(inline, text, write, output, overwrite, message):
    for name in ("earlier", "added to"):
        inline.submit(WORDCOUNT, text, output=name)
    for name in ("notes.txt", "mine/part-00000.tsv", "added to/notes", "plain"):
        write(name, "precious")
    os.symlink(text, "link.txt")
    os.symlink("data", "link")
    before = snapshot()
    with pytest.raises(cartwheel.JobRefused, match=message):
        inline.submit(WORDCOUNT, text, output=output, overwrite=overwrite)
    assert snapshot() == before


@pytest.mark.parametrize("output", ["out.tsv", "out/notes"])
def test_a_file_that_appears_during_the_job_is_not_replaced(
    local, text, write, gates, background, output
):
    source = "import gates\ndef Map(s, line): gates.arrive('map'); gates.hold()\nReduce = None"
    job = background(local.submit, write("job.py", source), text, output=Path(output).parts[0])
    gates.wait("map")
    write(output, "precious")
    gates.open()
    with pytest.raises(cartwheel.JobFailed, match="already exists"):
        job.result()
    assert Path(output).read_text() == "precious"


@pytest.mark.parametrize("output", ["out", "out/part-00000.tsv"])
@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [('"version": 1', '"version": 2', "has version 2"), ('"parts"', '"par', "is damaged")],
)
def test_an_output_whose_manifest_cannot_be_used_is_not_replaced(
    inline, text, write, output, old, new, problem
):
    inline.submit(WORDCOUNT, text, output="out")
    write("out/_SUCCESS", Path("out/_SUCCESS").read_text().replace(old, new))
    before = snapshot()
    with pytest.raises(cartwheel.JobRefused, match=f"out/_SUCCESS {problem}"):
        inline.submit(WORDCOUNT, text, output=output, overwrite=True)
    assert snapshot() == before
