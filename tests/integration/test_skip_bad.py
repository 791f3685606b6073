"""`--skip-bad` loses no good row, blames no good record, and counts over the whole job."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Parquet, Plugin, Sum
from tests.support.commands import invoke

WHY_NOT = r"--skip-bad cannot skip in or after Buffering: a class with close\(\)"


class Buffering:
    def __init__(self):
        self.lines = []

    def __call__(self, source, line):
        self.lines.append(line)
        return self.close() if len(self.lines) == 4 else None

    def close(self):
        lines, self.lines = self.lines, []
        return [((), int(line)) for line in lines]


def values(summary):
    return [value for _, value in summary.results()]


def numbers(write, bad):
    return write("numbers", "".join(f"{'x' if n == bad else n}\n" for n in range(10)))


@pytest.mark.parametrize("bad", [5, 9], ids=["in a call", "in close"])
def test_a_class_with_close_cannot_skip(inline, write, bad):
    with pytest.raises(ValueError, match=WHY_NOT):
        inline.submit(Plugin(Buffering, None), numbers(write, bad), skip_bad=5, maps=1)


def test_nor_can_the_maps_after_it(inline, write):
    def flow(text):
        return text.read().map(Buffering).map(lambda _, n: [((), 1 / (n - 5))])

    with pytest.raises(ZeroDivisionError, match=WHY_NOT):
        inline.submit(Plugin(flow=flow), numbers(write, None), skip_bad=5, maps=1)


def test_a_record_that_fails_before_such_a_class_never_reaches_it(inline, write):
    def checked(source, line):
        yield source, line
        int(line)

    plugin = Plugin(flow=lambda text: text.read().map(checked).map(Buffering))
    summary = inline.submit(plugin, numbers(write, 5), skip_bad=1, maps=1)
    assert values(summary) == [0, 1, 2, 3, 4, 6, 7, 8, 9]
    plugin = Plugin(Buffering, None, input=JsonLines())
    assert values(inline.submit(plugin, "numbers", skip_bad=1, maps=1)) == values(summary)


def test_a_batch_of_rows_is_not_set_aside_as_one_record(inline):
    pq.write_table(pa.table({"n": [1, 2, 0, 3]}), "in.parquet", row_group_size=2)

    def inverses(_, batch):
        return [((), 1 / n) for n in batch["n"].to_pylist()]

    with pytest.raises(ZeroDivisionError, match="cannot set a batch aside"):
        inline.submit(Plugin(inverses, None, input=Parquet(batches=True)), "in.parquet", skip_bad=5)


def test_a_reject_has_the_records_own_text(inline, write):
    line = "http://user@example.test/item?id=1"
    plugin = Plugin(lambda _, line: [((), int(line))], None)
    summary = inline.submit(plugin, write("text", f"1\n{line}\n"), skip_bad=1)
    assert json.loads(Path(summary.rejects).read_text())["text"] == line


def inverse(source, row):
    shared = [row["n"]]
    yield "seen", shared
    cartwheel.count("seen")
    shared[0] = 60 // row["n"]
    yield "inverse", shared


@pytest.mark.parametrize("maps", [1, 7])
def test_bad_records_are_set_aside_with_all_that_they_did(client, write, maps):
    table = write("t.csv", b'Title\nn,text\n1,"a\nb"\n0,c\n2\n\nx,d\n3,\xff\n4,e\n')
    job = Plugin(inverse, lambda key, values: list(values), input=Csv({"n": int}))
    summary = client.submit(job, [table, table], skip_bad=8, maps=maps)
    assert dict(summary.results()) == {"seen": [[1], [4]] * 2, "inverse": [[60], [15]] * 2}
    assert summary.counters == {"seen": 4}
    assert summary.rejected == 8
    rejects = list(map(json.loads, Path(summary.rejects).read_text().splitlines()))
    assert [(r["source"], r["line"], r["text"]) for r in rejects] == [
        ("t.csv", 5, "0,c"), ("t.csv", 6, "2"), ("t.csv", 8, "x,d"), ("t.csv", 9, "3,\udcff"),
    ] * 2  # fmt: skip
    assert rejects[0]["error"].startswith("ZeroDivisionError")
    with pytest.raises(cartwheel.JobFailed, match="--skip-bad allows 7"):
        client.submit(job, [table, table], skip_bad=7, maps=maps)


def test_a_number_that_parse_float_refuses_is_a_bad_record(inline, write):
    cents = JsonLines(parse_float=lambda text: int(text.replace(".", "")))
    plugin = Plugin(lambda _, price: [("cents", price)], Sum, input=cents)
    summary = inline.submit(plugin, write("prices", "1.25\n1e2\n2.50\n"), skip_bad=1)
    assert list(summary.results()) == [("cents", 375)]


def test_an_array_is_not_skipped_down_to_its_last_row(inline, write):
    plugin = Plugin(lambda _, row: [("n", row["n"])], Sum, input=JsonLines())
    with pytest.raises(cartwheel.JobFailed, match="line 1 begins a JSON value of many lines"):
        inline.submit(plugin, write("rows.json", '[\n{"n":1},\n{"n":2}\n]\n'), skip_bad=9)


def test_a_record_that_emits_much_before_it_fails_leaves_nothing(inline, write):
    def expand(source, size):
        yield from (("bytes", len("x" * number)) for number in range(abs(size)))
        assert size > 0

    lines = write("lines", "-30000\n{\n40000\n-1\n")
    summary = inline.submit(Plugin(expand, Sum, input=JsonLines()), lines, skip_bad=3)
    assert list(summary.results()) == [("bytes", sum(range(40_000)))]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def Map(s, line): return line, 1\nReduce = None", "bare tuple"),
        ("def Map(s, line): yield line, 1\ndef Reduce(key, values): 1 / 0", "ZeroDivisionError"),
    ],
)
def test_only_records_are_skipped(shared_cluster, write, source, message):
    run = ["run", write("job.py", source), numbers(write, None), "--skip-bad=100"]
    done = invoke(*run, f"--cluster={shared_cluster.url}")
    assert done.returncode == 1
    assert message in done.stderr


COPY = """
from cartwheel import JsonLines
Input, Reduce = JsonLines(), None
def Map(source, row): yield (), row
"""


ERROR_PAGE = "<html><title>502</title>\n</html>\n"


def test_an_input_with_no_good_record_fails_and_the_old_output_stays(inline, write):
    write("out.jsonl", '{"good": 1}\n')
    with pytest.raises(cartwheel.JobFailed, match=r"no record .* is good.* in page.jsonl"):
        inline.submit(
            write("job.py", COPY),
            write("page.jsonl", ERROR_PAGE),
            output="out.jsonl",
            overwrite=True,
            skip_bad=100,
            maps=2,
        )
    assert Path("out.jsonl").read_text() == '{"good": 1}\n'
    mixed = inline.submit("job.py", ["page.jsonl", "out.jsonl"], skip_bad=2, maps=3)
    assert list(mixed.results()) == [((), {"good": 1})]
    assert mixed.rejected == 2


def test_one_side_of_a_flow_with_no_good_record_fails(inline, write):
    def flow(a, b):
        return a.read(cartwheel.JsonLines()).union(b.read(cartwheel.JsonLines()))

    inputs = {"a": write("good", "1\n"), "b": write("page", ERROR_PAGE)}
    with pytest.raises(cartwheel.JobFailed, match=r"no record .* is good.* in page"):
        inline.submit(cartwheel.Plugin(flow=flow), inputs, skip_bad=100)


@pytest.mark.parametrize("maps", [1, 4])
def test_a_record_that_is_read_again_counts_once(inline, write, maps):
    def flow(text):
        rows = text.read(cartwheel.JsonLines())
        rows.collect()
        text.read().map(lambda _, line: [(0, json.loads(line))]).collect()
        return {"a": rows, "b": rows}

    text = write("rows", '{"n": 1}\n' * 5 + "{\n" + '{"n": 2}\n')
    options = {"output": "out/", "format": "csv", "skip_bad": 1, "maps": maps}
    summary = inline.submit(cartwheel.Plugin(flow=flow), text, **options)
    assert [output["rows"] for output in summary.outputs] == [6, 6]
    assert summary.rejected == 1
    assert json.loads(Path(summary.rejects).read_text())["line"] == 6
