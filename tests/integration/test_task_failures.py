"""Tasks that stick, die or meet bad records."""

import json
import re
from pathlib import Path

import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Plugin, Sum
from tests.support.commands import cartwheel_command
from tests.support.jobs import WORDCOUNT
from tests.support.processes import is_gone, wait_for

FIRST_TRY = """
import cartwheel, os, re, signal, time
from gates import GATES, arrive

def trouble():
    {}

def Map(source, line):
    cartwheel.count("records")
    if line == "5" and not os.path.exists(f"{{GATES}}/tried"):
        open(f"{{GATES}}/tried", "w").close()
        arrive("first")
        trouble()
    yield int(line), 1

Reduce = cartwheel.Sum
"""
EVERY_TRY = """
import os, time

def trouble():
    {}

def Map(source, line, *, at: str):
    if line == at:
        trouble()
    yield line, 1

def Reduce(key, values, *, at: str):
    return trouble() if f"key {{key}}" == at else 1
"""


@pytest.fixture
def ten(write):
    return write("ten", "".join(f"{number}\n" for number in range(10)))


def assert_whole(summary):
    assert (list(summary.results()), summary.counters) == (
        [(n, 1) for n in range(10)],
        {"records": 10},
    )


def test_what_a_killed_attempt_counted_does_not_count(consul, write, gates, ten):
    assert_whole(
        consul.submit(write("job.py", FIRST_TRY.format("os.kill(os.getpid(), 9)")), ten, maps=1)
    )


@pytest.mark.parametrize("statement", ["time.sleep(600)", "re.match('(a+)+$', 'a' * 60 + 'b')"])
def test_a_timeout_ends_a_stuck_attempt_and_logs_its_stack(local, write, gates, ten, statement):
    summary = local.submit(write("job.py", FIRST_TRY.format(statement)), ten, task_timeout=1)
    assert_whole(summary)
    assert re.search(r'job.py", line 6 in trouble\n.*in Map', Path(summary.log).read_text())


def test_a_timeout_spares_a_task_that_is_slow_but_moves(local, ten):
    def slowly(key, value):
        __import__("time").sleep(0.2)

    assert (
        local.submit(
            Plugin(lambda _, line: slowly(_, line) or [(line, 1)], slowly),
            ten,
            maps=1,
            reducers=1,
            task_timeout=1,
        ).stats["stages"][1]["attempts"]
        == 1
    )


def test_with_no_timeout_a_backup_finishes_the_job(consul, write, gates, ten):
    summary = consul.submit(write("job.py", FIRST_TRY.format("time.sleep(600)")), ten, maps=1)
    assert_whole(summary)
    assert "in trouble\n    time.sleep(600)" in Path(summary.log).read_text()
    wait_for(lambda: is_gone(gates.arrivals("first")[0][1]))


@pytest.mark.parametrize(
    ("statement", "at", "message"),
    [
        ("os.abort()", "7", r"signal 6 \(Abort.*\), at ten, line 8\."),
        ("os.abort()", "key 7", r"signal 6 \(Abort.*\), at key '7'\."),
        ("time.sleep(600)", "7", r"no progress for 1 s, its --task-timeout, at ten, line 8\."),
        (
            "eaten = [b'x' * 2**20 for _ in range(300)]; time.sleep(600)",
            "7",
            r"more than 200 MiB .*, at ten, line 8\.",
        ),
        ("os.fork() or (eaten := b'x' * (300 << 20)); time.sleep(600)", "7", r"more than 200 MiB"),
    ],
    ids=range(5),
)
def test_a_task_that_always_dies_names_the_cause_and_the_place(
    write, ten, monkeypatch, statement, at, message
):
    monkeypatch.setenv("CARTWHEEL_TASK_MEMORY", "200M")
    job = write("job.py", EVERY_TRY.format(statement.replace("2**20", "(1 << 20) + b'%d' % _")))
    timeout = 1 if statement.startswith("time") else None
    with cartwheel.Client("local") as client:
        with pytest.raises(cartwheel.JobFailed, match=message):
            client.submit(job, ten, params={"at": at}, maps=2, task_timeout=timeout)
        assert len(list(client.submit(WORDCOUNT, ten).results())) == 10


def test_a_draining_worker_loses_no_work(cluster, write, gates, ten, background):
    cluster.start(workers=0)
    workers = [cluster.start_worker("--drain=60") for _ in range(2)]
    cluster.wait_for_workers(2)
    source = """
        from cartwheel import Sum as Reduce
        from gates import arrive, hold
        def Map(source, line): arrive("map"); hold(); yield 0, 1
    """
    job = background(cartwheel.submit, write("job.py", source), ten, cluster=cluster.url, maps=4)
    gates.wait("map", 2)
    workers[0].process.terminate()
    workers[0].says("draining")
    gates.open()
    assert list(job.result().results()) == [(0, 10)]
    assert (job.result().stats["stages"][0]["attempts"], workers[0].process.wait(30)) == (4, 0)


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
    assert (summary.counters, summary.rejected) == ({"seen": 4}, 8)
    rejects = list(map(json.loads, Path(summary.rejects).read_text().splitlines()))
    assert [(r["source"], r["line"], r["text"]) for r in rejects] == [
        ("t.csv", 5, "0,c"), ("t.csv", 6, "2"), ("t.csv", 8, "x,d"), ("t.csv", 9, "3,\udcff"),
    ] * 2  # fmt: skip
    assert rejects[0]["error"].startswith("ZeroDivisionError")
    with pytest.raises(cartwheel.JobFailed, match="--skip-bad allows 7"):
        client.submit(job, [table, table], skip_bad=7, maps=maps)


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
def test_only_records_are_skipped(write, ten, source, message):
    done = cartwheel_command("run", write("job.py", source), ten, "--skip-bad=100")
    assert (done.returncode, message in done.stderr) == (1, True)
