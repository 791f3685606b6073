"""Real tasks that the master stops early."""

import bz2
import gzip
import os
from pathlib import Path

import pytest

from cartwheel import JobFailed, Plugin, step
from tests.support.commands import local_client
from tests.support.processes import wait_for

# A record takes a moment while one process has all the work, and no time once two have some.
UNTIL_SHARED = """
import cartwheel, time
from gates import GATES, arrive
from pathlib import Path

def slow(key, *values):
    arrive("slow")
    if len(list(Path(GATES).glob("slow-*"))) < 2:
        time.sleep(0.15)
    cartwheel.count("calls")
    yield key, 1

def keyed(source, line):
    yield int(line), "x" * (100_000 if line == "0" else 0)

def Flow(text):
    {}
"""
LINES = "".join(f"{n}\n" for n in range(500))


@pytest.mark.parametrize(
    ("name", "flow"),
    [
        ("lines", "return text.read().map(keyed).map(slow)"),
        ("lines.gz", "return text.read().map(keyed).map(slow)"),
        ("lines", "data = text.read().map(keyed); data.collect(); return data.map(slow)"),
    ],
    ids=["text", "gzip", "stored pairs"],
)
def test_a_small_input_of_slow_records_is_shared_with_an_idle_worker(
    consul, write, gates, name, flow
):
    data = gzip.compress(LINES.encode()) if name.endswith(".gz") else LINES
    summary = consul.submit(write("job.py", UNTIL_SHARED.format(flow)), write(name, data))
    assert [key for key, _ in summary.results()] == list(range(500))
    assert summary.counters == {"calls": 500}
    assert len({worker for worker, _ in gates.arrivals("slow")}) == 2


def test_long_lines_are_shared_though_the_decompressor_has_read_the_whole_file(
    consul, write, gates
):
    lines = "".join(f"{n:<70000}\n" for n in range(100))
    job = write("job.py", UNTIL_SHARED.format("return text.read().map(keyed).map(slow)"))
    summary = consul.submit(job, write("lines.bz2", bz2.compress(lines.encode())))
    assert [key for key, _ in summary.results()] == list(range(100))
    assert len(gates.arrivals("slow")) == 2


def test_slow_keys_are_shared(consul, write, gates):
    """The first key has most of the bytes, so one task gets all the others."""
    flow = "return text.read().map(keyed).reduce(lambda k, v: slow(k) if k else None)"
    job = UNTIL_SHARED.format(flow)
    summary = consul.submit(write("job.py", job), write("lines", LINES))
    assert [key for key, _ in summary.results()] == list(range(1, 500))
    assert summary.stats["stages"][1]["divided"]
    assert len(gates.arrivals("slow")) == 2


def test_a_stage_that_the_user_has_sized_is_left_whole(consul, write):
    plugin = Plugin(lambda _, line: __import__("time").sleep(0.05), None)
    summary = consul.submit(plugin, write("lines", "x\n" * 20), maps=1)
    assert summary.stats["stages"][0]["tasks"] == 1


def test_a_slow_reduce_tells_how_far_it_is_and_how_long_it_needs(local, write, gates, background):
    job = """
        import time
        from gates import hold

        def Map(source, line):
            yield int(line), 1

        def Reduce(key, values):
            time.sleep(0.005)
            if key == 100:
                hold()
    """
    result = background(local.submit, write("job.py", job), write("lines", LINES), reducers=1)

    def reducing():
        progress = next((line.progress for line in local.jobs(limit=1)), None)
        stage = progress.stages[-1] if progress and progress.stages else None
        return stage and stage.name == "reduce" and stage.records == 100 and stage

    stage = wait_for(reducing)
    gates.open()
    result.result()
    assert stage.fraction == 0.2
    assert stage.seconds_left >= 400 * 0.005


PAID = """
import time

def Map(source, line):
    with open({log!r}, "a") as log:
        print(line, file=log)
    time.sleep(0.02)
    assert line != {bad!r}
    yield int(line), 1

Reduce = None
"""


def test_a_resume_repeats_only_the_calls_since_the_work_was_last_saved(write):
    log = os.path.abspath("calls")
    with local_client(unsaved_work_s=0.1, unsaved_restarts=0) as client:
        job = write("job.py", PAID.format(log=log, bad="95"))
        with pytest.raises(JobFailed, match="line 96") as failure:
            client.submit(job, write("lines", LINES[: LINES.index("100")]), max_tasks=1)
        Path(log).unlink()
        write("job.py", PAID.format(log=log, bad=""))
        summary = client.resume(failure.value.summary.job_id)
    assert [key for key, _ in summary.results()] == list(range(100))
    calls = [int(line) for line in Path(log).read_text().split()]
    assert calls[0] > 0
    assert calls == list(range(calls[0], 100))


def test_a_task_that_waits_for_its_turns_takes_no_more_slots(consul, write):
    plugin = Plugin(step(rate=10)(lambda *pair: [pair]), None)
    summary = consul.submit(plugin, write("lines", "x\n" * 15))
    assert summary.stats["stages"][0]["tasks"] == 1


@pytest.mark.parametrize(
    ("reduce", "keys", "tasks"),
    [("Sum", 10, 1), ("Sum", 20_000, 2), ("lambda key, values: 1", 10, 2)],
    ids=["few built-in", "many built-in", "few of the user's"],
)
def test_only_a_built_in_reducer_takes_few_bytes_for_little_work(
    consul, write, reduce, keys, tasks
):
    source = f"""
    from cartwheel import Sum

    def Map(source, line):
        return [(key, 1) for key in range({keys})]

    Reduce = {reduce}
    """
    summary = consul.submit(write("job.py", source), write("text", "x"))
    assert list(summary.results()) == [(key, 1) for key in range(keys)]
    assert summary.stats["stages"][-1]["tasks"] == tasks
