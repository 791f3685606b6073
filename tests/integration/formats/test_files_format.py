"""`--format files` writes each value as a file that its key names."""

import json
import os
import zlib
from pathlib import Path

import pytest

import cartwheel
from cartwheel import Plugin, WholeFiles
from tests.support.commands import invoke
from tests.support.formats import emitting, records

PAIRS = [
    ("cats/1.png", b"\x89PNG\0\xff"),
    ("cats/old/é [2]*?.txt", "\ufeffé\r\n"),
    ("empty", b""),
    ("_DSC1.jpg", bytearray(b"raw")),
]
FILES = {name: value.encode() if isinstance(value, str) else bytes(value) for name, value in PAIRS}
NAMES = Plugin(lambda source, data: [(source, data)], None, input=WholeFiles(binary=True))


def run(client, pairs, output="out", columns=None, **options):
    job = emitting(pairs, **({"columns": columns} if columns else {}))
    return client.submit(*job, output=output, format="files", **options)


def files_in(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != "_SUCCESS")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_each_pair_is_a_file_however_the_job_is_divided(client):
    for maps in (1, 4):
        summary = run(client, PAIRS, maps=maps, overwrite=True)
        assert files_in("out") == FILES
        assert summary.outputs[0]["rows"] == 4
        manifest = json.loads(Path("out/_SUCCESS").read_text())
        assert manifest["format"] == "files"
        assert manifest["parts"] == [
            {"name": name, "rows": 1, "bytes": len(data), "crc32": zlib.crc32(data)}
            for name, data in FILES.items()
        ]
    assert sorted(os.listdir()) == ["numbers", "out"]


def test_on_s3_it_is_written_replaced_and_read(client, bucket):
    url = f"{bucket.url}/out"
    run(client, [("cats/1.png", "old"), ("dogs/1.png", "old")], url)
    summary = run(client, PAIRS, url, maps=2, overwrite=True)
    stored = bucket.contents()
    assert json.loads(stored.pop("out/_SUCCESS"))["job_id"] == summary.job_id
    assert stored == {f"out/{name}": data for name, data in FILES.items()}
    assert dict(summary.results()) == FILES
    read = dict(client.submit(NAMES, summary).results())
    assert read == {f"{url}/{name}": data for name, data in FILES.items()}


def test_the_next_job_reads_it_and_notices_a_change(inline, write):
    summary = run(inline, PAIRS)
    for given in (summary, "out"):
        assert sorted(records(inline, given, WholeFiles(binary=True))) == sorted(FILES.values())
    write("out/_DSC1.jpg", "RAW")
    with pytest.raises(cartwheel.JobFailed, match=r"_DSC1\.jpg is damaged"):
        inline.submit(NAMES, "out")
    with pytest.raises(cartwheel.CartwheelError, match="has been changed"):
        list(summary.results())
    os.remove("out/cats/1.png")
    with pytest.raises(cartwheel.JobRefused, match=r"cats/1\.png is missing"):
        inline.submit(NAMES, "out")


def test_its_files_are_read_by_whatever_format_they_are_in(inline):
    summary = run(inline, [("day=1/a.csv", "n;word\n1;x\n")])
    assert records(inline, summary, cartwheel.Csv()) == [{"n": "1", "word": "x", "day": "1"}]


def test_a_flow_has_a_folder_for_each_output(client, write):
    source = """
        def Flow(text):
            lines = text.read().map(lambda _, line: [(f"{line}/n.txt", "x")])
            return {"joined": lines.reduce(lambda _, marks: "".join(marks)), "listed": [("a", "")]}
    """
    job = write("job.py", source), write("text", "a\nb\na\n")
    for _ in range(2):
        summary = client.submit(*job, output="out", format="files", overwrite=True, reducers=2)
        assert files_in("out") == {"joined/a/n.txt": b"xx", "joined/b/n.txt": b"x", "listed/a": b""}
    assert list(summary.results("joined")) == [("a/n.txt", b"xx"), ("b/n.txt", b"x")]
    assert records(client, summary["joined"], WholeFiles()) == ["xx", "x"]


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        (7, "", "the key 7 cannot name a file, since its type is int"),
        (b"a", "", "its type is bytes"),
        (("a", "b"), "", "its type is tuple"),
        ("a", None, "the value for the file 'a' must be bytes or a str"),
        ("a", "\ud800", "the text for the file 'a' holds a lone surrogate"),
        ("/a", "", "absolute"),
        ("../a", "", "could lead out"),
        ("a/../../b", "", "could lead out"),
        *((key, "", "is empty, or only a dot") for key in ("", "a/", "a//b", "./a")),
        *((key, "", "control character") for key in ("a\0", "a\n")),
        ("a\\b", "", "backslash"),
        ("\udc80", "", "not valid Unicode"),
        ("é" * 128, "", "over 255 bytes"),
        ("a/" * 101 + "b", "", "over 100 folders"),
        (("n" * 200 + "/") * 6 + "b", "", "over 1,024 bytes"),
        *(
            (key, "", "next job would not read")
            for key in ("_SUCCESS", "a/_SUCCESS/b", ".cartwheel-x", "a/.b", "_delta_log/a")
        ),
    ],
)
def test_a_pair_that_makes_no_file_is_a_bad_record(inline, key, value, problem):
    pairs = [("good", "1"), (key, value)]
    with pytest.raises(cartwheel.JobFailed, match=problem) as failed:
        run(inline, pairs)
    assert "numbers, line 2" in str(failed.value)
    assert os.listdir() == ["numbers"]
    assert run(inline, pairs, skip_bad=1).rejected == 1
    assert files_in("out") == {"good": b"1"}


@pytest.mark.parametrize("maps", [1, 2])
@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (["a/b", "a/b"], "the key 'a/b' is repeated"),
        (["a", "a/b/c"], "'a' both a file and a folder"),
        (["a/b/c", "a/b"], "'a/b' both a file and a folder"),
        (["\xe9", "e\u0301"], "one path in two ways"),
        (["\xe9/a", "e\u0301/b"], "one path in two ways"),
    ],
)
def test_keys_that_clash_fail_the_job_even_with_skip_bad(inline, keys, problem, maps):
    with pytest.raises(cartwheel.JobFailed, match=problem):
        run(inline, [(key, "") for key in keys], maps=maps, skip_bad=5)
    assert os.listdir() == ["numbers"]


def test_a_repeat_in_two_tasks_leaves_the_old_output(client):
    run(client, PAIRS)
    with pytest.raises(cartwheel.JobFailed, match="published: the key 'a' is repeated"):
        run(client, [("a", "1"), ("a", "2")], maps=2, overwrite=True)
    assert files_in("out") == FILES
    assert sorted(os.listdir()) == ["numbers", "out"]


def test_a_record_that_is_set_aside_leaves_its_name_free(inline, write):
    def emit_and_check(_, line):
        yield "a", line
        int(line)

    text = write("text", "x\n1\n")
    inline.submit(Plugin(emit_and_check, None), text, output="out", format="files", skip_bad=1)
    assert files_in("out") == {"a": b"1"}


def test_a_retried_task_and_a_resumed_job_write_each_file_once(local, write):
    source = f"""
        import os, pathlib
        def Map(_, line):
            yield line, line
            crashed = pathlib.Path({os.path.abspath("crashed")!r})
            if line == "c" and not crashed.exists():
                crashed.touch()
                os._exit(1)
            assert line != "d"
        Reduce = None
    """
    job = write("job.py", source), write("text", "a\nb\nc\nd\n")
    with pytest.raises(cartwheel.JobFailed, match="AssertionError") as failed:
        local.submit(*job, output="out", format="files", maps=2, max_tasks=1)
    write("job.py", source.replace('line != "d"', "line"))
    summary = local.resume(failed.value.summary.job_id)
    assert summary.stats["stages"][0]["kept"]
    assert files_in("out") == {name: name.encode() for name in "abcd"}


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        (None, ["key", "value"]),
        (["path", "text"], ["path", "text"]),
        ({"path": str, "text": str}, ["path", "text"]),
    ],
)
def test_a_table_has_the_names_and_the_bytes(inline, columns, names):
    table = run(inline, [("b", "é"), ("a/1", "")], columns=columns).to_arrow()
    assert table.to_pydict() == dict(zip(names, [["b", "a/1"], ["é".encode(), b""]], strict=True))


def test_no_pairs_make_a_folder_with_only_a_manifest(inline):
    assert list(run(inline, []).results()) == []
    assert os.listdir("out") == ["_SUCCESS"]


@pytest.mark.parametrize(
    ("output", "format", "message"),
    [
        (None, "files", "needs a folder"),
        ("-", "files", "needs a folder"),
        *((name, "files", "named like one file") for name in ("a.csv", "a.gz", "a.zip", "a.tgz")),
        ("out", "files.gz", "no output format 'files.gz'"),
    ],
)
def test_what_cannot_be_a_folder_of_files_is_refused(inline, output, format, message):
    with pytest.raises(cartwheel.JobRefused, match=message):
        inline.submit(*emitting(PAIRS), output=output, format=format)


def test_no_suffix_stands_for_it_and_a_slash_makes_any_name_a_folder(inline, write):
    job = write("job.py", "def Map(_, line): yield line, line\nReduce = None"), write("text", "a")
    inline.submit(*job, output="my.files")
    assert files_in("my.files") == {"part-00000.tsv": b"a\ta\n"}
    invoke("run", *job, "--cluster", "inline", "--format", "files", "-o", "out.csv/")
    assert files_in("out.csv") == {"a": b"a"}
