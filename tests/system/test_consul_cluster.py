"""Real Consul, masters and workers, coming and going."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest

import cartwheel
from cartwheel.common.discovery.consul import Consul
from tests.support.commands import cartwheel_command
from tests.support.jobs import WORDCOUNT
from tests.support.processes import is_gone, wait_for

GATED = """
import cartwheel, random
from gates import arrive, hold

def Map(source, line, *, wait_in: str, shuffled: bool = False):
    if wait_in == "map":
        arrive("map")
        hold()
    cartwheel.count("records")
    yield random.random() if shuffled else int(line), int(line)

def Reduce(key, ids, *, wait_in: str):
    if wait_in == "reduce" and key > 0.5:
        arrive("reduce")
        hold()
    yield from ((id, None) for id in ids)
"""


@pytest.fixture
def start_job(cluster, write, gates, background):
    plugin, ids = write("job.py", GATED), write("ids", "".join(f"{n:02}\n" for n in range(100)))

    def start(output=None, **params):
        options = {"maps": 4, "reducers": 4, "output": output, "params": params}
        return background(cartwheel.submit, plugin, ids, cluster=cluster.url, **options)

    return start


def assert_each_id_once(summary):
    if summary.output:
        ids = [int(row) for row in Path(summary.output).read_text().split()]
    else:
        ids = [key for key, _ in summary.results()]
    assert sorted(ids) == list(range(100))
    assert summary.counters == {"records": 100}


def run_wordcount(cluster, write):
    return cartwheel_command("run", WORDCOUNT, write("text", "a a"), "--cluster", cluster.url)


@pytest.mark.parametrize(
    ("wait_in", "output", "ending"),
    [("map", None, "kill"), ("reduce", None, "stop"), ("reduce", "out.tsv", "kill")],
)
def test_a_worker_that_dies_or_leaves_changes_nothing(
    cluster, start_job, gates, wait_in, output, ending
):
    cluster.start(workers=2)
    job = start_job(output, wait_in=wait_in, shuffled=True)
    (worker, task), _ = gates.wait(wait_in, 2)
    getattr(cluster.worker_with(worker), ending)()
    wait_for(lambda: is_gone(task))
    gates.open()
    assert_each_id_once(job.result())
    assert job.result().stats["stages"][0]["attempts"] > 4


def test_a_frozen_worker_is_replaced_and_harmless_when_it_wakes(cluster, start_job, gates):
    cluster.start(workers=2)
    job = start_job("out.tsv", wait_in="reduce")
    frozen, _ = gates.wait("reduce", 2)
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    gates.open()
    summary = job.result()
    before = sorted(os.listdir())
    for pid in reversed(frozen):
        os.kill(pid, signal.SIGCONT)
    cluster.wait_for_workers(2)
    assert_each_id_once(summary)
    wait_for(lambda: not cluster.leftovers())
    assert (sorted(os.listdir()), is_gone(frozen[1])) == (before, True)


def test_a_worker_that_joins_mid_job_gets_work(cluster, start_job, gates):
    cluster.start(workers=1)
    job = start_job(wait_in="map")
    gates.wait("map")
    late = cluster.start_worker()
    assert late.pid in dict(gates.wait("map", 2))
    gates.open()
    assert_each_id_once(job.result())


@pytest.mark.parametrize(
    "damage", [os.unlink, lambda path: path.write_bytes(b"X" + path.read_bytes()[1:])]
)
def test_runs_that_go_missing_or_bad_on_disk_are_redone(cluster, start_job, gates, damage):
    cluster.start(workers=2)
    job = start_job(wait_in="reduce")
    gates.wait("reduce", 2)
    for path in cluster.runs():
        if path.name.startswith("s0-"):
            damage(path)
    gates.open()
    assert_each_id_once(job.result())
    assert job.result().stats["stages"][0]["attempts"] == 8


def test_all_wait_for_consul_and_outlast_its_restart(cluster, start_job, gates, write):
    for daemon in (cluster.start_master(), cluster.start_worker()):
        daemon.says("waiting for Consul")
    agent = cluster.start_consul()
    cluster.wait_for_workers(1)
    job = start_job(wait_in="map")
    gates.wait("map")
    agent.kill()
    gates.open()
    assert_each_id_once(job.result())
    cluster.start_consul()
    cluster.start_worker()
    cluster.wait_for_workers(2)
    assert run_wordcount(cluster, write).stdout == "a\t2\n"


def test_a_client_says_which_part_of_the_cluster_is_missing(cluster, write):
    def refusal():
        done = run_wordcount(cluster, write)
        assert done.returncode == 2
        return done.stderr

    assert "Consul does not answer" in refusal()
    cluster.start_consul()
    assert "no master is registered" in refusal()
    master = cluster.start_master()
    master.says("master up")
    assert "the cluster has no workers" in refusal()
    master.kill()
    assert "does not answer" in refusal()


def test_a_silent_consul_does_not_hang_the_client(cluster, write):
    with socket.create_server(cluster.address):
        assert "Consul does not answer" in run_wordcount(cluster, write).stderr


def test_another_key_is_refused_by_name(cluster, write, tmp_path, monkeypatch):
    cluster.start(workers=0)
    with monkeypatch.context() as stranger:
        stranger.setenv("CARTWHEEL_HOME", str(tmp_path / "stranger"))
        assert "there is no cluster key" in run_wordcount(cluster, write).stderr
        cartwheel_command("init")
        assert "has another cluster key" in run_wordcount(cluster, write).stderr
        cluster.start_worker().says("the master has another cluster key")
    cluster.master.says("it has another cluster key")
    assert "it has another cluster key" in run_wordcount(cluster, write).stderr


def test_a_token_is_used_and_proxy_settings_are_not(cluster, write, monkeypatch):
    token = "c0ffee00-0000-4000-8000-000000000000"
    for name in ("CONSUL_HTTP_ADDR", "http_proxy", "https_proxy", "grpc_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    acl = f'enabled = true, default_policy = "deny", tokens {{ master = "{token}" }}'
    cluster.start_consul(f"-hcl=acl {{ {acl} }}")
    assert "CONSUL_HTTP_TOKEN" in run_wordcount(cluster, write).stderr
    monkeypatch.setenv("CONSUL_HTTP_TOKEN", token)
    master, worker = cluster.start_master(), cluster.start_worker()
    cluster.wait_for_workers(1)
    assert run_wordcount(cluster, write).stdout == "a\t2\n"
    assert worker.stop() == 0
    assert Consul(cluster.address).members("worker") == []
    assert token not in master.log.read_text() + worker.log.read_text()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can kill it without its help")
def test_a_task_that_holds_the_gil_dies_with_its_worker(cluster, write, gates):
    cluster.start(workers=1)
    source = """
        import re, gates

        def Map(source, line):
            pattern = re.compile("(a+)+$")
            gates.arrive("map")
            pattern.match("a" * 60 + "b")

        Reduce = None
        """
    options = {"cluster": cluster.url, "output": "out", "detach": True}
    cartwheel.submit(write("job.py", source), write("text", "x"), **options)
    ((_, task),) = gates.wait("map")
    cluster.workers[0].kill()
    wait_for(lambda: is_gone(task))
