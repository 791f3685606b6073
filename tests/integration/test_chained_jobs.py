"""A summary as the input of the next job."""

import json
import os
import pickle
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import cartwheel

NUMBERED = """
    def Map(source, line):
        yield line, len(line)

    Reduce = None
    """
SAME = """
    def Map(key, value):
        yield key, value

    Reduce = None
    """
TWO_OUTPUTS = """
    def Flow(files):
        lines = files.read()
        return {
            "short": lines.map(lambda _, line: [(line, 1)] if len(line) < 2 else []),
            "long": lines.map(lambda _, line: [(line, 2)] if len(line) > 1 else []),
        }
    """
SHAPES = """
    import dataclasses, enum

    class Colour(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Point:
        x: int
    """


@pytest.fixture
def first(inline, write):
    """Run a job that emits ("a", 1) and ("bb", 2)."""

    def submit(text="a\nbb\n", plugin=NUMBERED, **options):
        return inline.submit(write("first.py", plugin), write("text", text), **options)

    return submit


@pytest.fixture
def read(inline, write):
    """Return the pairs that the next job's Map is given."""

    def submit(inputs, format="Lines()", **options):
        source = f"{SAME}\n    from cartwheel import *\n    Input = {format}\n"
        return list(inline.submit(write("second.py", source), inputs, **options).results())

    return submit


def records(pairs):
    return [record for _, record in pairs]


@pytest.mark.parametrize(
    ("output", "format", "expected"),
    [
        ("out", "Lines()", ["a\t1", "bb\t2"]),
        ("out.csv.gz", "Csv({'value': int})", [{"value": 1}, {"value": 2}]),
        ("out[1].jsonl", "JsonLines()", [{"key": "a", "value": 1}, {"key": "bb", "value": 2}]),
    ],
)
def test_a_summary_stands_for_its_output_from_any_folder(
    first, read, monkeypatch, output, format, expected
):
    summary = first(output=output)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    assert records(read(summary, format)) == expected


def test_a_summary_stands_for_a_folder_on_s3(first, read, bucket):
    assert records(read(first(output=f"{bucket.url}/out"))) == ["a\t1", "bb\t2"]


def test_a_summary_stands_for_a_url_whose_password_it_hides(first, read):
    url = f"memory://me:hunter2secret@{os.urandom(4).hex()}/out.tsv"
    summary = first(output=url)
    assert "hunter2secret" not in summary.output
    assert records(read(summary)) == ["a\t1", "bb\t2"]
    first("c\nbb\n", output=url, overwrite=True)
    with pytest.raises(cartwheel.JobRefused, match="is no longer the output") as refused:
        read(summary)
    assert "hunter2secret" not in str(refused.value)


def test_summaries_and_paths_keep_their_order_in_a_list(first, read, write):
    inputs = [first("x\n", output="one"), write("plain", "y\n"), first("z\n", output="two.tsv")]
    assert records(read(inputs)) == ["x\t1", "y", "z\t1"]


def test_a_format_that_would_misread_one_file_is_refused(first, read):
    with pytest.raises(cartwheel.JobRefused, match="would misread"):
        read(first(output="out.tsv"), "Csv()")


@pytest.mark.parametrize("output", ["out", "out.tsv"])
def test_an_output_that_is_replaced_or_removed_is_refused(first, read, output):
    summary = first(output=output)
    first("c\ndd\n", output=output, overwrite=True)  # of the same size
    with pytest.raises(cartwheel.JobRefused, match=r"no longer the output of job .*replaced"):
        read(summary)
    shutil.move(output, "moved")
    with pytest.raises(cartwheel.JobRefused, match="has been removed"):
        read(summary)


def test_an_output_that_another_job_has_added_to_is_refused(first, read):
    summary = first(output="out")
    first(output="other")
    shutil.move("other", "out/more")
    with pytest.raises(cartwheel.JobRefused, match="another job has written into it"):
        read(summary)


def test_a_job_without_results_is_refused(first, read):
    with pytest.raises(cartwheel.JobRefused, match="stdout"):
        read(first(output="-"))
    with pytest.raises(cartwheel.JobRefused, match="its status is checked"):
        read(first(dry_run=True))
    with pytest.raises(cartwheel.JobFailed) as failed:
        first(plugin=NUMBERED.replace("len(line)", "object()"), output="out")
    with pytest.raises(cartwheel.JobRefused, match="its status is failed"):
        read(failed.value.summary)


@pytest.mark.parametrize(("output", "expected"), [("out", ["bb\t2"]), (None, [2])])
def test_one_of_several_outputs_must_be_named(first, read, output, expected):
    summary = first(plugin=TWO_OUTPUTS, output=output)
    with pytest.raises(cartwheel.JobRefused, match=r"summary\['short'\], summary\['long'\]"):
        read(summary)
    assert records(read(summary["long"])) == expected
    with pytest.raises(cartwheel.CartwheelError, match="no such output"):
        summary["tall"]


def test_a_flow_joins_pairs_with_an_output(inline, first, write):
    source = """
        from cartwheel import Csv

        def Flow(pairs, table):
            rows = table.read(Csv()).map(lambda _, row: [(row["key"], row["value"])])
            return pairs.read().join(rows, reduce=lambda key, a, b: [*a, *b])
        """
    inputs = {"pairs": first(), "table": first("bb\n", output="out.csv")}
    joined = inline.submit(write("join.py", source), inputs)
    assert list(joined.results()) == [("a", [1]), ("bb", [2, "2"])]


def test_pairs_keep_their_types_and_order(first, read):
    pairs = [
        (("b", date(2024, 2, 29)), {"amount": Decimal("1.10"), "tags": {"x"}}),
        (1.0, datetime(2024, 1, 1, tzinfo=UTC)),
        ("007", (None, b"\0", 2**70)),
    ]
    source = f"import datetime\nfrom decimal import Decimal\ndef Flow(files): return {pairs}"
    summary = first(plugin=source)
    assert repr(read([summary, first(""), summary])) == repr(pairs * 2)


def test_pairs_take_no_input_format_and_no_files_beside_them(first, read):
    with pytest.raises(cartwheel.JobRefused, match="Leave out the format"):
        read(first(), "JsonLines()")
    with pytest.raises(cartwheel.JobRefused, match="both pairs and files"):
        read([first(), "text"])


def test_a_bad_pair_is_shown_and_can_be_skipped(inline, first, write):
    summary = first("".join(f"{'x' * (number % 1000)}\n" for number in range(3000)))
    plugin = write("divide.py", SAME.replace("yield key, value", "yield 0, 1 / value"))
    with pytest.raises(ZeroDivisionError) as raised:
        inline.submit(plugin, summary)
    assert f"at results() of job {summary.job_id}: ('', 0)" in raised.value.__notes__[0]
    assert inline.submit(plugin, summary, maps=3, skip_bad=3).rejected == 3


def test_every_task_gets_the_classes_that_the_pairs_need(client, write):
    write("shapes.py", SHAPES)
    source = """
        import dataclasses
        from shapes import Colour, Point

        @dataclasses.dataclass
        class Own:
            text: str

        def Map(source, line):
            yield int(line), (Point(int(line)), Colour.RED, Own(line) if int(line) > 99 else None)

        Reduce = None
        """
    numbers = write("numbers", "".join(f"{number}\n" for number in range(400)))
    summary = client.submit(write("make.py", source), numbers, maps=1)
    os.remove("make.py")
    source = """
        from shapes import Colour, Point

        def Map(key, value):
            point, colour, own = value
            yield key, (point == Point(key), colour is Colour.RED, own and own.text)

        Reduce = None
        """
    second = client.submit(write("use.py", source), summary, maps=4)
    assert second.stats["stages"][0]["tasks"] == 4
    assert list(second.results()) == [
        (number, (True, True, str(number) if number > 99 else None)) for number in range(400)
    ]


def test_a_job_needs_the_summary_neither_detached_nor_resumed(local, first, write):
    plugin = write("second.py", SAME.replace("yield key, value", "raise ValueError"))
    detached = local.submit(plugin, first(), output="out.tsv", detach=True)
    with pytest.raises(cartwheel.JobRefused, match=r"running. Get them from Client\(\).wait"):
        local.submit(plugin, detached)
    with pytest.raises(cartwheel.JobFailed):
        local.wait(detached.job_id)
    write("second.py", SAME)
    local.resume(detached.job_id)
    assert Path("out.tsv").read_text() == "a\t1\nbb\t2\n"
    third = local.submit(plugin, local.wait(detached.job_id))
    assert records(third.results()) == ["a\t1", "bb\t2"]


def test_a_manifest_cannot_have_its_parts_unpickled(first, read):
    first(output="out")
    manifest = Path("out/_SUCCESS")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": "pairs"}))
    assert records(read("out")) == ["a\t1", "bb\t2"]


def test_the_summary_of_an_output_can_be_pickled(first, read):
    assert records(read(pickle.loads(pickle.dumps(first(output="out"))))) == ["a\t1", "bb\t2"]
