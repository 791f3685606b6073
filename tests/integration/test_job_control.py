"""`--detach`, `jobs`, `wait`, `logs`, `cancel`, `resume` and `replay`, as typed."""

import json
import os
import re
import subprocess
from pathlib import Path

import psutil
import pytest

import cartwheel
from tests.support.commands import CARTWHEEL, cartwheel_command, invoke, with_policy
from tests.support.jobs import WORDCOUNT
from tests.support.processes import started, wait_for

HELD = """
import gates

def Map(source, line):
    print("at", line)
    gates.arrive("map")
    gates.hold()
    yield line, 1

Reduce = None
"""
FRAGILE = """
from gates import GATES

def Map(source, line):
    with open(f"{GATES}/mapped", "a") as notes:
        notes.write(line)
    number = int(line)
    yield number % 2, number

def Reduce(key, values):
    total = sum(values)
    return total
"""


@pytest.fixture(params=["local", "consul"])
def on_each_cluster(request, monkeypatch):
    """Make each kind the default cluster. On `local`, each command has a master of its own."""
    url = request.getfixturevalue("shared_cluster").url if request.param == "consul" else "local"
    monkeypatch.setenv("CARTWHEEL_CLUSTER", url)


def job_in(done):
    return re.search(r"Job (\S+)", done.stderr)[1]


@pytest.mark.usefixtures("on_each_cluster")
def test_a_detached_job_can_be_listed_followed_and_waited_for(write, gates):
    run = ["run", write("job.py", HELD), write("text", "x"), "-o", "out.tsv"]
    job = cartwheel_command(*run, "--detach", "--name=\x1b[2J").stdout.strip()
    gates.wait("map")
    assert re.search(rf"{job} +running.* \\x1b\[2J", invoke("jobs").stdout)
    with started([*CARTWHEEL, "logs", "-f", job], stdout=subprocess.PIPE, text=True) as logs:
        assert [logs.stdout.readline() for _ in range(2)] == ["==> s0-t0-a1 <==\n", "at x\n"]
        gates.open()
        assert invoke("wait", job).returncode == 0
        assert logs.wait() == 0
    assert Path("out.tsv").read_text() == "x\t1\n"
    (line,) = json.loads(invoke("jobs", job, "--json").stdout)
    assert line["status"] == "succeeded"
    assert invoke("jobs", job, "--limit=1").stderr == ""
    invoke("run", WORDCOUNT, "text")
    listed = invoke("jobs", "--limit=1")
    assert job not in listed.stdout
    assert "--limit lists more" in listed.stderr


@pytest.mark.usefixtures("on_each_cluster")
def test_a_cancelled_job_leaves_nothing_and_can_be_resumed(write, gates):
    run = ["run", write("job.py", HELD), write("text", "x"), "-o", "out.tsv"]
    job = invoke(*run, "--detach").stdout.strip()
    gates.wait("map")
    assert invoke("cancel", job).returncode == 0
    assert invoke("wait", job).returncode == 1
    assert sorted(os.listdir()) == ["gate-marks", "gates.py", "job.py", "text"]
    gates.open()
    assert invoke("resume", job).returncode == 0
    assert Path("out.tsv").read_text() == "x\t1\n"
    assert "has succeeded" in invoke("resume", job).stderr


@pytest.mark.parametrize("verb", ["wait", "logs", "cancel", "resume", "replay"])
def test_an_unknown_job_is_refused(verb, shared_cluster):
    for job in ("../x", "20200101-000000-0123456789ab"):
        done = invoke(verb, job, f"--cluster={shared_cluster.url}")
        assert done.returncode == 2
        assert "`cartwheel jobs` lists them" in done.stderr


def test_a_job_whose_client_vanishes_can_be_waited_for_until_it_is_cancelled(cluster, write, gates):
    cluster.start_consul()
    cluster.start_master(policy={"no_client_s": 2})
    cluster.start_worker("--slots=2")
    cluster.wait_for_workers(1)
    client = cartwheel.Client(cluster.url)
    run = [
        *with_policy(),
        "run",
        write("job.py", HELD),
        write("text", "x"),
        f"--cluster={cluster.url}",
    ]
    with started(run) as one, started(run) as other:
        gates.wait("map", 2)
        waited, forgotten = (line.job_id for line in client.jobs())
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with started([*CARTWHEEL, "wait", waited, run[-1]], **pipes) as waiting:
            assert b"map" in waiting.stderr.readline()  # progress, so it is following
            one.kill()
            other.kill()
            wait_for(lambda: client.jobs(forgotten)[0].status == "cancelled")
            gates.open()
            assert waiting.stdout.read() == b"x\t1\n"


@pytest.mark.usefixtures("on_each_cluster")
def test_resume_keeps_finished_tasks_and_says_so(write, gates):
    text = write("text", "1\n2\n3\nx\n")
    run = ["run", write("job.py", FRAGILE), text, "--maps=4", "--max-tasks=1"]
    job = job_in(invoke(*run))
    write("job.py", FRAGILE.replace("int(line)", "int(line, 36)"))
    os.mkdir("elsewhere")
    done = invoke("resume", job, cwd="elsewhere")
    assert done.stdout == "0\t2\n1\t37\n"
    assert (gates.folder / "mapped").read_text() == "123xx"
    assert "3 of 4 tasks of map, from the earlier code: 0-2" in done.stderr
    assert invoke(*run).stdout == done.stdout
    assert (gates.folder / "mapped").read_text() == "123xx123x"


@pytest.mark.usefixtures("on_each_cluster")
def test_resume_keeps_a_map_only_jobs_parts_and_its_stdin(write, gates):
    job = write("job.py", FRAGILE + "Reduce = None")
    failed = invoke(
        "run", job, "-", "--maps=3", "--max-tasks=1", "-o", "out.txt", input="1\n2\nx\n"
    )
    assert invoke("resume", job_in(failed), "--skip-bad=1").returncode == 0
    assert Path("out.txt").read_text() == "1\n2\n"
    assert (gates.folder / "mapped").read_text() == "12xx"


def test_resume_replays_a_flow_against_what_it_collected(local, write, gates):
    source = (
        FRAGILE.replace("Map", "parse").replace("Reduce", "add")
        + """
def Flow(text):
    totals = text.read().map(parse).reduce(add)
    largest = max(total for _, total in totals.collect())
    return totals.map(lambda key, total: [(key, total / (largest - 4))])
"""
    )
    with pytest.raises(cartwheel.JobFailed) as caught:
        local.submit(write("job.py", source), write("text", "1\n2\n3\n"))
    write("job.py", source.replace(" - 4", ""))
    assert list(local.resume(caught.value.summary.job_id).results()) == [(0, 0.5), (1, 1)]
    assert (gates.folder / "mapped").read_text() == "123"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in/a", "1\n5\n", "input in/a has been changed"),
        ("in/b", "1\n", "in/b has been changed, added or removed"),
        ("job.py", FRAGILE + "Reduce = None", "the stage map is not what it was"),
        ("job.py", FRAGILE + "from cartwheel import Sum as Reduce", "the stage map is not"),
        (
            "job.py",
            FRAGILE + "from cartwheel import JsonLines\nInput = JsonLines()",
            "the stage map is not",
        ),
    ],
    ids=range(5),
)
def test_resume_refuses_other_inputs_or_stages(local, write, gates, name, content, message):
    write("in/a", "1\nx\n")
    with pytest.raises(cartwheel.JobFailed) as caught:
        local.submit(write("job.py", FRAGILE), "in", maps=2, max_tasks=1)
    write(name, content)
    with pytest.raises(cartwheel.JobRefused, match=message):
        local.resume(caught.value.summary.job_id)


def test_resume_reads_everything_again_if_parse_float_has_changed(local, write, gates):
    source = FRAGILE + "import cartwheel, decimal\nInput = cartwheel.JsonLines()"
    text = write("text", '"1"\n"x"\n')
    with pytest.raises(cartwheel.JobFailed, match="invalid literal") as caught:
        local.submit(write("job.py", source), text, maps=2, max_tasks=1)
    write("job.py", source.replace("JsonLines()", "JsonLines(parse_float=decimal.Decimal)"))
    with pytest.raises(cartwheel.JobFailed, match="invalid literal"):
        local.resume(caught.value.summary.job_id)
    assert (gates.folder / "mapped").read_text() == "1x1x"


def test_a_refused_resume_harms_nothing(local, write, gates):
    with pytest.raises(cartwheel.JobFailed) as caught:
        local.submit(write("job.py", FRAGILE), write("text", "1\nx\n"), maps=2, max_tasks=1)
    job = caught.value.summary.job_id
    with pytest.raises(cartwheel.JobRefused, match="is not what it was"):
        local.resume(job, write("other.py", FRAGILE + "def Partition(key): return key"))
    assert "are for Python" in invoke("resume", job).stderr
    assert local.jobs(job)[0].status == "failed"
    write("job.py", FRAGILE.replace("int(line)", "int(line, 36)"))
    assert list(local.resume(job).results()) == [(1, 34)]
    assert (gates.folder / "mapped").read_text() == "1xx"


def test_resume_gives_bad_records_another_chance(local, write, gates):
    with pytest.raises(cartwheel.JobFailed, match="2 records are bad") as caught:
        local.submit(write("job.py", FRAGILE), write("text", "x\nz\n"), maps=2, skip_bad=1)
    write("job.py", FRAGILE.replace("int(line)", "int(line, 36)"))
    summary = local.resume(caught.value.summary.job_id)
    assert list(summary.results()) == [(1, 68)]
    assert summary.rejects is None


def test_a_local_job_that_is_killed_outright_can_be_resumed(write, gates):
    source = FRAGILE.replace(
        "total = ", "import gates; gates.arrive('reduce'); gates.hold(); total = "
    )
    run = [*with_policy(), "run", write("job.py", source), write("text", "1\n2\n"), "-o", "out.tsv"]
    with started(run, stderr=subprocess.PIPE, text=True) as client:
        psutil.Process(gates.wait("reduce")[0][0]).kill()
        job = re.search(r"`cartwheel resume (\S+)`", client.stderr.read())[1]
    gates.open()
    assert invoke("resume", job).returncode == 0
    assert Path("out.tsv").read_text() == "0\t2\n1\t1\n"
    assert (gates.folder / "mapped").read_text() == "12"


@pytest.mark.parametrize(
    ("bug", "text", "question", "answer"),
    [("", "1\nx\n", "line", "'x'"), (" / 0", "1\n3\n", "list(values)", "[1, 3]")],
)
@pytest.mark.usefixtures("on_each_cluster")
def test_replay_stops_at_the_exception_in_the_jobs_own_code(
    write, gates, bug, text, question, answer
):
    source = FRAGILE.replace("return total", f"return total{bug}")
    job = job_in(invoke("run", write("job.py", source), "-", "--env=MODE=replayed", input=text))
    write("job.py", "the code has moved on")
    again = invoke("replay", job)
    assert again.returncode == 1, again.stderr
    assert "Traceback" in again.stderr, again.stderr
    asked = f"p {question}\np __import__('os').environ['MODE']\nq\n"
    debugged = cartwheel_command("replay", job, "--pdb", input=asked)
    assert f"(Pdb) {answer}\n(Pdb) 'replayed'" in debugged.stdout
