import json
from pathlib import Path

import pytest

from cartwheel import CartwheelError
from tests.support.commands import invoke
from tests.support.jobs import WORDCOUNT

HELD = """
import gates

def Map(source, line):
    gates.hold()
    yield line, 1

Reduce = None
"""


@pytest.fixture
def held(write, gates, consul, shared_cluster, monkeypatch):
    """The id of a job that runs until the gates open."""
    monkeypatch.setenv("CARTWHEEL_CLUSTER", shared_cluster.url)
    plugin, text = write("held.py", HELD), write("text", "a")
    return consul.submit(plugin, text, output="out.tsv", detach=True).job_id


def is_only_a_summary(stderr):
    first, *details = stderr.splitlines()
    return first.startswith("Job ") and not any("job " in line for line in details)


def test_quiet_leaves_the_rows_and_the_summary(write, inline, capsys):
    done = invoke("run", WORDCOUNT, write("text", "a a"), "--cluster=inline", "--quiet")
    assert done.stdout == "a\t2\n"
    assert is_only_a_summary(done.stderr)
    inline.submit(WORDCOUNT, "text", quiet=True)
    assert is_only_a_summary(capsys.readouterr().err)
    inline.submit(WORDCOUNT, "text")
    assert capsys.readouterr().err.startswith("Running wordcount on inline")


def test_cancel_resume_and_wait_can_be_quiet(held, gates):
    assert is_only_a_summary(invoke("cancel", held, "-q").stderr)
    gates.open()
    assert is_only_a_summary(invoke("resume", held, "-q").stderr)
    assert is_only_a_summary(invoke("wait", held, "-q").stderr)
    assert Path("out.tsv").read_text() == "a\t1\n"


def test_a_wait_that_times_out_leaves_the_job_running(held, gates, consul):
    done = invoke("wait", held, "--timeout=0.1", "--report=report.json")
    assert done.returncode == 124
    assert f"job {held} has not ended within the timeout, and goes on" in done.stderr
    assert json.loads(Path("report.json").read_text())["status"] == "running"
    with pytest.raises(TimeoutError):
        consul.wait(held, timeout=0)
    gates.open()
    assert consul.wait(held, timeout=float("inf")).status == "succeeded"
    assert invoke("wait", held, "--timeout=0").returncode == 0


@pytest.mark.parametrize("timeout", [-1, float("nan"), "5"])
def test_a_timeout_is_a_number_of_seconds(inline, timeout):
    with pytest.raises(CartwheelError, match="timeout must be a number of seconds"):
        inline.wait("any", timeout=timeout)
