"""`collect(limit=N)` counts, rejects and raises only for the input up to the Nth pair."""

import json
from pathlib import Path

import pytest

from cartwheel import JobFailed
from tests.engine.readers.reading import rejected

PRELUDE = """
import asyncio
from cartwheel import Items, JsonLines, Sum, count, step

def checked(source, n):
    count("checked")
    assert n != 666
    if n % 3:
        yield n, n

def plain(key, n):
    assert n != 667
    yield key, n
    count("mapped")

async def concurrent(key, n):
    await asyncio.sleep(0.002 * (n % 4 == 1))
    return list(plain(key, n))

@step(concurrency=4)
def threaded(key, n):
    return plain(key, n)

@step(batch=16)
def batched(keys, numbers):
    return [pair for each in zip(keys, numbers) for pair in plain(*each)]

class closing:
    def __call__(self, key, n):
        return plain(key, n)
    def close(self):
        pass

def twice(key, n):
    count("twice")
    assert n != 668
    return [(key, n), (key, -n)]

def reducing(key, values):
    count("reduced")
    assert key != 668
    return sum(values)

async def reducing_later(key, values):
    return reducing(key, values)
"""
STEPS = ["plain", "concurrent", "threaded", "batched"]


@pytest.fixture
def run(write):
    def run(client, data, limit, lines, **options):
        flow = "def Flow(text):\n    read = lambda: text.read(JsonLines())\n"
        flow += f"    return {data}.collect(limit={limit})\n"
        text = write("in.jsonl", "".join(f"{line}\n" for line in lines))
        return client.submit(write("job.py", PRELUDE + flow), text, **options)

    return run


def keys(summary):
    return [key for key, _ in summary.results()]


@pytest.mark.parametrize("step", [*STEPS, "closing"])
@pytest.mark.parametrize("maps", [1, 5])
@pytest.mark.parametrize("bad", [666, 667, "{"])
def test_nothing_after_the_last_pair_counts_or_fails(run, inline, step, maps, bad):
    lines = [*range(1, 30), bad, *range(30, 60)]
    summary = run(inline, f"read().map(checked).map({step})", 20, lines, maps=maps)
    assert keys(summary) == [n for n in range(1, 30) if n % 3]
    assert summary.counters == {"checked": 29, "mapped": 20}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("bad", [666, 667, "{"])
def test_a_bad_record_before_the_last_pair_fails_the_job(run, inline, step, bad):
    with pytest.raises((AssertionError, JobFailed)) as failure:
        run(inline, f"read().map(checked).map({step})", 4, [1, 2, 4, bad, 5, "[", 666])
    notes = getattr(failure.value, "__notes__", [str(failure.value)])
    assert "in.jsonl, line 4" in " ".join(notes)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("maps", [1, 4])
def test_only_the_bad_records_before_the_last_pair_are_set_aside(run, inline, step, maps):
    lines = [1, 666, 2, "{", 667, 4, 5, "{", 666, 667, 7, 8]
    summary = run(inline, f"read().map(checked).map({step})", 4, lines, maps=maps, skip_bad=3)
    assert keys(summary) == [1, 2, 4, 5]
    assert summary.counters == {"checked": 4, "mapped": 4}
    assert rejected(summary, "line") == [(2,), (4,), (5,)]


@pytest.mark.parametrize("step", STEPS)
def test_the_record_that_gives_the_last_pair_counts_whole(run, inline, step):
    data = f"read().map(checked).map({step}).map(twice)"
    summary = run(inline, data, 5, [1, 2, 4, 668, *range(5, 40)])
    assert list(summary.results()) == [(1, 1), (1, -1), (2, 2), (2, -2), (4, 4)]
    assert summary.counters == {"checked": 3, "mapped": 3, "twice": 3}


@pytest.mark.parametrize("step", STEPS)
def test_two_steps_in_a_row(run, inline, step):
    data = f"read().map(checked).map(concurrent).map(twice).map({step})"
    summary = run(inline, data, 5, [1, 2, 4, 5, 668, 667, *range(5, 90)])
    assert keys(summary) == [1, 1, 2, 2, 4]
    assert summary.counters == {"checked": 3, "mapped": 3 + 6, "twice": 3}


def test_a_stage_that_cannot_tell_where_a_pair_came_from_runs_to_its_end(run, inline):
    summary = run(inline, "read().map(checked).map(batched).map(concurrent)", 2, range(1, 61))
    assert keys(summary) == [1, 2]
    assert summary.counters == {"checked": 60, "mapped": 80}


@pytest.mark.parametrize(
    "reduce",
    [
        "reduce(reducing).map(plain)",
        "reduce(reducing, partition=lambda key: 0).map(plain)",
        "reduce(reducing_later).map(plain)",
        "reduce(reducing).map(concurrent)",
        "reduce(Sum).map(batched)",
    ],
)
@pytest.mark.parametrize("reducers", [1, 4])
def test_a_reduce_stops_at_the_key_that_gives_the_last_pair(run, inline, reduce, reducers):
    lines = [*range(662, 666), *range(667, 690)]
    summary = run(inline, f"read().map(checked).{reduce}", 3, lines, reducers=reducers)
    assert keys(summary) == [662, 664, 665]
    reduced = {} if "Sum" in reduce else {"reduced": 3}
    assert summary.counters == {"checked": len(lines), "mapped": 3, **reduced}


@pytest.mark.parametrize(
    ("limit", "counters"),
    [
        (0, {}),
        (2, {"mapped": 2}),
        (3, {"mapped": 2, "checked": 6, "reduced": 1}),
        (7, {"mapped": 2, "checked": 6, "reduced": 4, "twice": 1}),
        (99, {"mapped": 2, "checked": 6, "reduced": 4, "twice": 2}),
    ],
)
def test_a_side_of_a_union_counts_only_if_it_is_reached(run, client, limit, counters):
    sides = "read().map(checked).reduce(reducing), Items([7, 8]).read().map(twice)"
    summary = run(client, f"Items([5, 6]).read().map(plain).union({sides})", limit, range(1, 7))
    assert [value for _, value in summary.results()] == [5, 6, 1, 2, 4, 5, 7, -7, 8, -8][:limit]
    assert summary.counters == counters


@pytest.mark.parametrize("step", ["plain", "concurrent"])
def test_tasks_that_run_at_once_give_the_same_answer(run, consul, step):
    lines = [*range(1, 20), "{", *range(20, 30), 666, "{", *range(30, 60), 667]
    summary = run(consul, f"read().map(checked).map({step})", 20, lines, maps=6, skip_bad=1)
    assert keys(summary) == [n for n in range(1, 30) if n % 3]
    assert summary.counters == {"checked": 29, "mapped": 20}
    assert rejected(summary, "line") == [(20,)]
    assert not summary.warnings


@pytest.mark.parametrize("side", ["reduce(Sum)", "map(plain)"])
def test_inline_never_raises_for_a_side_that_is_not_reached(run, inline, side):
    later = "Items([667]).read().map(step(memory='1M')(plain))"
    assert keys(run(inline, f"read().map(checked).{side}.union({later})", 1, [1, 2])) == [1]


def test_a_data_that_the_flow_still_holds_is_computed_whole_and_once(write, inline):
    flow = """
def Flow(text):
    data = text.read(JsonLines()).map(checked)
    return {"first": data.collect(limit=1), "all": data}
"""
    summary = inline.submit(write("job.py", PRELUDE + flow), write("in.jsonl", "1\n2\n3\n4\n"))
    assert list(summary.results("first")) == [(1, 1)]
    assert summary.counters == {"checked": 4}


def test_a_resume_goes_on_from_the_task_that_failed(run, write, local):
    lines = [*range(1, 20), 666, *range(20, 60)]
    with pytest.raises(JobFailed, match="line 20:") as failure:
        run(local, "read().map(checked)", 20, lines, maps=6)
    write("job.py", Path("job.py").read_text().replace("assert n != 666", "pass"))
    summary = local.resume(failure.value.summary.job_id, report="report.json")
    assert keys(summary) == [n for n in range(1, 30) if n % 3]
    assert json.loads(Path("report.json").read_text())["counters"] == {"checked": 30}
    assert summary.stats["stages"][0]["kept"]
