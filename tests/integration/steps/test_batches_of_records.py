"""`step(batch=N)`, and what becomes of a batch that fails."""

import pytest

from cartwheel import Csv, Items, JobFailed, Plugin, count, step
from tests.engine.readers.reading import rejected
from tests.support.jobs import zipped


@pytest.fixture
def twenty(write):
    return write("twenty", "".join(f"{n}\n" for n in range(1, 21)))


def refusing(*bad, **settings):
    @step(batch=8, **settings)
    def parse(sources, lines):
        for line in lines:
            count("lines")
            yield int(line), 1
            if int(line) in bad:
                raise ValueError("unlucky")

    return parse


def test_a_map_gets_lists_of_up_to_so_many_sources_and_records(client, write):
    inputs = [write("a", "1\n2\n3\n"), write("b", "4\n5\n")]
    plugin = Plugin(step(batch=2)(lambda *lists: [((), lists)]), None)
    assert [lists for _, lists in client.submit(plugin, inputs, maps=1).results()] == [
        (["a", "a"], ["1", "2"]),
        (["a", "b"], ["3", "4"]),
        (["b"], ["5"]),
    ]


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize("bad", [1, 11, 20])
def test_an_error_names_its_own_record(local, twenty, bad, concurrency):
    with pytest.raises(JobFailed) as failure:
        local.submit(Plugin(refusing(bad, concurrency=concurrency), None), twenty)
    assert str(failure.value).endswith(f"ValueError: unlucky\nat twenty, line {bad}: '{bad}'")
    assert "in parse" in str(failure.value)


@pytest.mark.parametrize("concurrency", [1, 3])
def test_only_the_bad_records_are_skipped_with_all_that_they_emitted(inline, twenty, concurrency):
    bad = [1, 2, 11, 20]
    plugin = Plugin(refusing(*bad, concurrency=concurrency), None)
    summary = inline.submit(plugin, twenty, skip_bad=4)
    assert [key for key, _ in summary.results()] == [n for n in range(1, 21) if n not in bad]
    assert summary.counters == {"lines": 16}
    assert rejected(summary, "line", "text") == [(n, str(n)) for n in bad]
    assert summary.stats["stages"][0]["records_in"] == 16
    with pytest.raises(ValueError, match="bad record number 4"):
        inline.submit(plugin, twenty, skip_bad=3)


def test_a_fault_of_the_whole_batch_blames_no_record(inline, twenty):
    @step(batch=8)
    def too_large(sources, lines):
        if len(lines) > 4:
            raise RuntimeError("out of memory")

    with pytest.raises(RuntimeError) as failure:
        inline.submit(Plugin(too_large, None), twenty, skip_bad=100)
    place, advice = failure.value.__notes__
    assert place == "at the batch from twenty, line 1 to twenty, line 8"
    assert "lower step's batch" in advice


def test_each_try_gets_the_records_as_they_were_emitted(inline, write):
    def refilling(source, row):
        shared = {}
        for n in range(2):
            shared["n"] = 10 * row["n"] + n
            yield source, shared

    @step(batch=8)
    def popping(sources, rows):
        return [(number, 60 // (number - 30)) for number in [row.pop("n") for row in rows]]

    plugin = Plugin(flow=lambda t: t.read(Csv({"n": int})).map(refilling).map(popping))
    summary = inline.submit(plugin, write("t.csv", "n\n1\nx\n3\ny\n4\n"), skip_bad=3)
    assert [key for key, _ in summary.results()] == [10, 11, 40, 41]
    assert rejected(summary, "line", "text") == [(3, "x"), (4, "3"), (5, "y")]


SETTINGS = [{}, {"batch": 1}, {"batch": 3}, {"batch": 7, "concurrency": 2}, {"concurrency": 4}]


def stepped(function, settings):
    def each(keys, values):
        return [pair for both in zip(keys, values, strict=True) for pair in function(*both)]

    return step(**settings)(each if "batch" in settings else function)


@pytest.mark.parametrize("last", [{}, {"retries": 0, "cpus": 1}])
@pytest.mark.parametrize("second", SETTINGS, ids=str)
@pytest.mark.parametrize("first", [{}, {"concurrency": 3}], ids=str)
def test_a_bad_record_takes_with_it_all_that_any_map_made_of_it(inline, first, second, last):
    """Records make from none to eleven pairs, so they fill, share and straddle batches."""

    def explode(position, item):
        count("records")
        for part in range(item % 12):
            yield item, part
        if item == 5:
            raise ValueError("in the first")

    def failing_at(*bad):
        def check(item, part):
            count("pairs")
            if (item, part) in bad:
                raise ValueError("in a later one")
            yield item, part

        return check

    def flow(items):
        parts = items.read().map(stepped(explode, first))
        checked = parts.map(stepped(failing_at((2, 1), (11, 9), (22, 0)), second))
        return checked.map(stepped(failing_at((13, 0), (23, 10)), last))

    summary = inline.submit(Plugin(flow=flow), Items(range(30)), skip_bad=6)
    bad = [2, 5, 11, 13, 22, 23]
    pairs = [(item, part) for item in range(30) if item not in bad for part in range(item % 12)]
    assert list(summary.results()) == pairs
    assert summary.counters == {"records": 24, "pairs": 2 * len(pairs)}
    assert rejected(summary, "item") == [(item,) for item in bad]


def test_a_row_that_does_not_fit_the_schema_is_traced_to_its_record(inline):
    plugin = Plugin(step(batch=4)(zipped), None, columns={"position": int, "n": int})
    items = Items([0, 1, "two", 3, 4])
    summary = inline.submit(plugin, items, output="out.csv", skip_bad=1)
    assert summary.to_arrow()["n"].to_pylist() == [0, 1, 3, 4]
    assert rejected(summary, "item") == [(2,)]
    with pytest.raises(
        JobFailed, match=r"(?s)'two'.*the batch from Items, item 0 to Items, item 3"
    ):
        inline.submit(plugin, items, output="other.csv")


def test_a_step_in_a_stage_of_its_own_still_skips_and_names_its_bad_pair(inline, twenty):
    def tidy(source, line):
        yield source, line.strip()

    plugin = Plugin(flow=lambda text: text.read().map(tidy).map(refusing(7, max_tasks=1)))
    summary = inline.submit(plugin, twenty, skip_bad=1)
    assert len(list(summary.results())) == 19
    assert rejected(summary, "source", "text") == [("the pairs from tidy", "('twenty', '7')")]
    with pytest.raises(ValueError, match="at key 'twenty': '7'"):
        inline.submit(plugin, twenty)


def test_a_class_with_close_gets_its_last_batch_first_and_cannot_be_skipped_in(inline, twenty):
    @step(batch=8)
    class Total:
        def __init__(self, *, bad: str = ""):
            self.bad, self.total = bad, 0

        def __call__(self, sources, lines):
            assert self.bad not in lines
            self.total += sum(map(int, lines))

        def close(self):
            yield "total", self.total

    assert list(inline.submit(Plugin(Total, None), twenty).results()) == [("total", 210)]
    with pytest.raises(AssertionError, match=r"(?s)cannot skip in or after Total.*line 12"):
        inline.submit(Plugin(Total, None), twenty, params={"bad": "12"}, skip_bad=5)


def test_a_function_that_expects_one_record_is_told_that_it_gets_lists(inline, twenty):
    plugin = Plugin(step(batch=4)(lambda source, line: [(line, 1)]), None)
    with pytest.raises(JobFailed, match=r"(?s)a list cannot be a key.*gets two lists"):
        inline.submit(plugin, twenty)


@pytest.mark.parametrize("records", [4, 5])
def test_whether_a_later_step_can_skip_does_not_depend_on_where_batches_fall(inline, records):
    @step(concurrency=2)
    def refusing_the_last(position, item):
        assert position < records - 1

    plugin = Plugin(flow=lambda x: x.read().map(step(batch=4)(zipped)).map(refusing_the_last))
    with pytest.raises(AssertionError, match="cannot tell which record of a batch"):
        inline.submit(plugin, Items(range(records)), skip_bad=1)
