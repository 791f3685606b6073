"""What `--skip-bad` allows, over the whole job."""

import json
from pathlib import Path

import pytest

import cartwheel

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
    assert (list(mixed.results()), mixed.rejected) == ([((), {"good": 1})], 2)


def test_so_does_one_side_of_a_flow(inline, write):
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
    assert (summary.rejected, json.loads(Path(summary.rejects).read_text())["line"]) == (1, 6)
