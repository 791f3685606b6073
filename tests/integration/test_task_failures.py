"""Tasks that get stuck or die."""

import re
from pathlib import Path

import pytest

import cartwheel
from cartwheel import Plugin
from tests.support.commands import local_client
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
    assert list(summary.results()) == [(n, 1) for n in range(10)]
    assert summary.counters == {"records": 10}


def test_what_a_killed_attempt_counted_does_not_count(consul, write, gates, ten):
    job = write("job.py", FIRST_TRY.format("os.kill(os.getpid(), 9)"))
    assert_whole(consul.submit(job, ten, maps=1))


@pytest.mark.parametrize("statement", ["time.sleep(600)", "re.match('(a+)+$', 'a' * 60 + 'b')"])
def test_a_timeout_ends_a_stuck_attempt_and_logs_its_stack(local, write, gates, ten, statement):
    summary = local.submit(write("job.py", FIRST_TRY.format(statement)), ten, task_timeout=1)
    assert_whole(summary)
    assert re.search(r'job.py", line 6 in trouble\n.*in Map', Path(summary.log).read_text())


def test_a_timeout_spares_a_task_that_is_slow_but_moves(local, ten):
    def slowly(key, value):
        __import__("time").sleep(0.2)

    job = Plugin(lambda source, line: slowly(source, line) or [(line, 1)], slowly)
    summary = local.submit(job, ten, maps=1, reducers=1, task_timeout=1)
    assert summary.stats["stages"][1]["attempts"] == 1


def test_with_no_timeout_a_backup_finishes_the_job(cluster, write, gates, ten, background):
    client = cartwheel.Client(cluster.start(workers=2, policy={"stuck_s": 3}).url)
    # The backup waits at its end, until the original has said where it stands.
    source = FIRST_TRY.format("time.sleep(600)").replace("import GATES,", "import GATES, hold,")
    job = write("job.py", source.replace("    yield", "    line == '9' and hold()\n    yield"))
    result = background(client.submit, job, ten, maps=1)
    gates.wait("first")
    (line,) = client.jobs()
    wait_for(lambda: "in trouble\n    time.sleep(600)" in "".join(client.logs(line.job_id)))
    gates.open()
    summary = result.result()
    assert_whole(summary)
    assert [summary.stats["stages"][0][field] for field in ("repeated", "backed_up")] == [1, 1]
    wait_for(lambda: is_gone(gates.arrivals("first")[0][1]))


@pytest.fixture(scope="module")
def local_with_100m():
    """Give each task 100 MiB, and two tries where three would only take longer."""
    with local_client(crashes_per_task=2) as client:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("CARTWHEEL_TASK_MEMORY", "100M")
            client.jobs()  # starts the cluster
        yield client


@pytest.mark.parametrize(
    ("statement", "at", "message"),
    [
        ("os.abort()", "7", r"signal 6 \(Abort.*\), at ten, line 8\."),
        ("os.abort()", "key 7", r"signal 6 \(Abort.*\), at key '7'\."),
        ("time.sleep(600)", "7", r"no progress for 1 s, its --task-timeout, at ten, line 8\."),
        (
            "eaten = [b'x' * (1 << 20) + b'%d' % n for n in range(150)]; time.sleep(600)",
            "7",
            r"more than 100 MiB .*, at ten, line 8\.",
        ),
        ("os.fork() or (eaten := b'x' * (150 << 20)); time.sleep(600)", "7", r"more than 100 MiB"),
    ],
    ids=range(5),
)
def test_a_task_that_always_dies_names_the_cause_and_the_place(
    local_with_100m, write, ten, statement, at, message
):
    job = write("job.py", EVERY_TRY.format(statement))
    timeout = 1 if statement.startswith("time") else None
    with pytest.raises(cartwheel.JobFailed, match=message):
        local_with_100m.submit(job, ten, params={"at": at}, maps=2, task_timeout=timeout)
    assert len(list(local_with_100m.submit(WORDCOUNT, ten).results())) == 10
