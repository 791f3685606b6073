"""What a summary says of counters and of empty rows."""

import json
from pathlib import Path

import pytest

import cartwheel
from tests.support.package_index import reporting, said


def counting(names):
    return reporting(f"[cartwheel.count(name) for name in {names}]", "cartwheel")


def test_a_summary_prints_only_some_of_many_counters(inline, write, capsys):
    plugin = write("job.py", counting("map(str, range(10_000))"))
    assert len(inline.submit(plugin, write("text", "x")).counters) == 10_000
    printed = capsys.readouterr().err
    assert printed.count(" = 1\n") == 50
    assert "and 9,950 more, which --report FILE lists" in printed


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("map(str, range(900_000))", "at most 10,000 counters"),
        ("['x' * 1001]", "name may have 1,000 characters"),
    ],
)
def test_counters_past_a_limit_fail_the_job(inline, write, names, message):
    with pytest.raises(cartwheel.JobFailed, match=message):
        said(inline, write("job.py", counting(names)))


@pytest.mark.parametrize("maps", [1, 4])
def test_an_empty_row_counts_once_however_often_it_is_read(inline, write, capsys, maps):
    source = """
        from cartwheel import Csv

        def Flow(both, one, other):
            first, *rest = (files.read(Csv()) for files in (one, both, both, other))
            return first.union(*rest).map(lambda source, row: [(row["a"], row["b"])])
        """
    for empty, name in enumerate(("x.csv", "y.csv", "z.csv"), 1):
        write(name, "a,b\n1,2\n" + ",\n" * empty + "3,4\n")
    inputs = {"both": ["x.csv", "y.csv"], "one": "x.csv", "other": "z.csv"}
    inline.submit(write("job.py", source), inputs, maps=maps, output="out.csv", report="report")
    assert "skipped 6 empty rows" in capsys.readouterr().err
    assert json.loads(Path("report").read_text())["empty_rows"] == 6
