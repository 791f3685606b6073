"""`--skip-bad` loses no good row, and blames no good record."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cartwheel import JsonLines, Parquet, Plugin
from tests.integration.test_formats import values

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
