"""Where work is kept, how much of it, and what happens when it is lost."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

import cartwheel
from cartwheel.worker.kept.encryption import key_for
from tests.support.commands import local_client
from tests.support.reusing import kept_files, reasons, reused

ECHO = """
import os, cartwheel
def Map(source, line):
    cartwheel.count(os.environ.get("TOKEN", "lines"))
    yield os.environ.get("TOKEN", "key"), line
def Reduce(key, lines): return sum(map(len, lines))
"""


@pytest.fixture
def job(write):
    write("text", "abc")
    return write("job.py", ECHO)


@pytest.mark.parametrize("is_remote", [False, True], ids=["folder", "object store"])
def test_work_in_a_named_place_outlives_the_workers(is_remote, job, local, consul, request):
    place = f"{request.getfixturevalue('bucket').url}/kept" if is_remote else "kept"
    assert reused(local.submit(job, "text", reuse_dir=place)) == ["none", "none"]
    summary = consul.submit(job, "text", reuse_dir=place)
    assert reused(summary) == ["all", "all"]
    assert list(summary.results()) == [("key", 3)]


def test_work_on_a_worker_that_has_gone_is_done_again(cluster, job, write):
    cluster.start(workers=2)
    client = cartwheel.Client(cluster.url)
    inputs = [write(f"in/{number}", "ab") for number in range(8)]
    assert client.submit(job, inputs, reuse=True).stats["stages"][0]["workers"] == 2
    assert reused(client.submit(job, inputs, reuse=True)) == ["all", "all"]
    cluster.workers[0].stop()
    cluster.wait_for_workers(1)
    summary = client.submit(job, inputs, reuse=True)
    assert reused(summary)[0] == "some"
    assert list(summary.results()) == [("key", 16)]


def test_damaged_work_is_done_again_and_replaced(job, local):
    local.submit(job, "text", reuse_dir="kept")
    for file in kept_files("kept", "*.output"):
        file.write_bytes(file.read_bytes().replace(b"key", b"kex"))
    summary = local.submit(job, "text", reuse_dir="kept")
    assert list(summary.results()) == [("key", 3)]
    assert reasons(summary) == ["kept work was damaged"] * 2
    assert reused(local.submit(job, "text", reuse_dir="kept")) == ["all", "all"]
    shutil.rmtree("kept")
    assert reused(local.submit(job, "text", reuse_dir="kept")) == ["none", "none"]


def test_the_work_that_was_used_longest_ago_goes_first(job, write, monkeypatch):
    monkeypatch.setenv("CARTWHEEL_CACHE_SIZE", "4M")
    monkeypatch.setenv("CARTWHEEL_HOME", os.path.abspath("home"))
    mine = [write("kept/notes.txt", "mine"), write("kept/.cartwheel-kept-work/a/b.output", "mine")]
    for name, size in {"a": 1500, "b": 1500, "c": 1500, "huge": 5000}.items():
        write(name, "x" * size * 1000)
    with local_client() as client:

        def run(name):
            summary = client.submit(job, name, reuse_dir="kept", maps=1)
            assert sum(file.stat().st_size for file in kept_files("kept")) <= 4 << 20
            return summary

        taken = [reused(run(name))[0] == "all" for name in "abacab"]
        assert taken == [False, False, True, False, True, False]
        assert "could not be kept (it is larger than CARTWHEEL_CACHE" in run("huge").warnings[0]
        assert reused(run("b"))[0] == "all"
    assert all(map(os.path.exists, mine))


def test_kept_work_gives_no_env_value_away(job, local):
    env = {"TOKEN": "hunter2-hunter2"}
    first, second = (local.submit(job, "text", reuse_dir="kept", env=env) for _ in range(2))
    assert reused(second) == ["all", "all"]
    assert list(second.results()) == [(env["TOKEN"], 3)]
    assert second.counters == first.counters
    assert not [file for file in kept_files("kept") if b"hunter2" in file.read_bytes()]


def test_no_digest_in_the_place_lets_a_guess_at_an_env_value_be_checked(job, local):
    """A function may hold the value, so the digests of its stage depend on the slow key too."""
    env, noted = {"TOKEN": "hunter2"}, []
    for place, values in (("plain", {}), ("secret", env)):
        local.submit(job, "text", reuse_dir=place, env=values)
        notes = [json.loads(file.read_text()) for file in kept_files(place, "*.json")]
        noted.append({digest for note in notes for digest in note.values()})
    assert noted[1]
    assert noted[1].isdisjoint({*noted[0], key_for(env).id})


def test_a_place_among_the_inputs_or_the_plugins_files_is_neither_read_nor_shipped(local, write):
    write("project/plugin.py", ECHO), write("project/logs/1", "abc")
    for taken in ("none", "all"):
        summary = local.submit("project", "project/logs", reuse_dir="project/logs")
        assert reused(summary) == [taken] * 2


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("text/kept", "the workers cannot keep work in .*text/kept .Not a directory"),
        ("out/kept", "is within the output"),
        ("s3://key:secret@bucket/kept", "may hold no password"),
        ("http://127.0.0.1/kept", "must be a folder, or a URL on an object store"),
        ("nowhere://kept", "cannot keep work in nowhere://kept .Protocol not known"),
    ],
)
def test_a_place_that_cannot_be_used_is_named(place, cause, job, local):
    with pytest.raises(cartwheel.JobFailed, match=cause):
        local.submit(job, "text", output="out/", reuse_dir=place)
    assert not Path("out").exists()


@pytest.mark.failover
def test_a_worker_that_is_lost_while_it_is_asked_does_not_hold_up_the_job(
    cluster, write, background, gates
):
    flow = """
    import gates, os, signal
    def Flow(text, *, first: int, second: int):
        (other,) = {first, second} - {gates.worker()}
        os.kill(other, signal.SIGSTOP)
        return text.read().map(lambda _, line: [(line, 1)])
    """
    cluster.start(workers=2, policy={"silence_s": 4})
    pids = {"first": cluster.workers[0].pid, "second": cluster.workers[1].pid}
    arguments = write("job.py", flow), write("text", "a")
    try:
        job = background(cartwheel.submit, *arguments, cluster=cluster.url, params=pids, reuse=True)
        assert list(job.result(timeout=40).results()) == [("a", 1)]
    finally:
        for pid in pids.values():
            os.kill(pid, signal.SIGCONT)
