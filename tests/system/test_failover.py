"""Jobs go on from one master to the next."""

import os
import signal
from pathlib import Path

import pytest

import cartwheel
from tests.support.commands import CARTWHEEL, invoke
from tests.support.jobs import IDS, assert_each_id_once, run_wordcount
from tests.support.processes import started, wait_for

pytestmark = pytest.mark.failover

NOTING = """
import cartwheel, os
from gates import GATES, arrive, hold

def Map(source, line):
    with open(f"{GATES}/mapped", "a") as notes:
        print(line, os.environ["TOKEN"], file=notes)
    cartwheel.count("records")
    yield int(line), int(line)

def Reduce(key, ids):
    if key >= 50:
        arrive("reduce")
        hold()
    yield from ((id, None) for id in ids)
"""


@pytest.fixture
def half_done(cluster, write, gates, background):
    def start(**options):
        plugin = write("job.py", NOTING)
        ids = write("ids", IDS)
        options |= {"maps": 4, "reducers": 4, "env": {"TOKEN": "hunter-two"}}
        job = background(cartwheel.submit, plugin, ids, cluster=cluster.url, **options)
        gates.wait("reduce", 2)
        return job

    return start


def assert_mapped_once(gates):
    assert sorted((gates.folder / "mapped").read_text().splitlines()) == [
        f"{n:02} hunter-two" for n in range(100)
    ]


@pytest.mark.parametrize(
    ("ending", "stands_by", "output"),
    [("kill", False, "out.tsv"), ("kill", True, None), ("stop", True, "out.tsv")],
)
def test_the_next_master_goes_on_and_the_client_finds_it(
    cluster, half_done, gates, ending, stands_by, output
):
    cluster.start(workers=2)
    if stands_by:
        cluster.start_master().says("standing by")
    job = half_done(output=output)
    stored = [path for path in cluster.store.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"hunter-two" in path.read_bytes()]
    getattr(cluster.master, ending)()
    if not stands_by:
        cluster.start_master()
    gates.open()
    assert_each_id_once(job.result())
    assert_mapped_once(gates)
    assert cluster.leftovers() == []
    assert list(Path().glob(".cartwheel*")) == []


def test_a_master_on_another_machine_goes_on_from_a_store_at_a_url(
    cluster, bucket, half_done, gates, home, tmp_path
):
    cluster.store = bucket.url
    cluster.start(workers=2)
    job = half_done(output="out.tsv")
    cluster.master.stop()
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "cluster.key").write_bytes((home / "cluster.key").read_bytes())
    for worker in cluster.workers:
        worker.kill()
    cluster.venvs = None  # so that the new worker needs the wheel
    cluster.start_worker()
    cluster.start_master(CARTWHEEL_HOME=str(elsewhere))
    gates.open()
    assert_each_id_once(job.result())
    assert not [name for name in bucket.contents() if "/journals/" in name or "/active/" in name]


def test_a_frozen_leader_that_wakes_changes_nothing_and_stands_by(cluster, half_done, gates):
    cluster.start(workers=2)
    second = cluster.start_master()
    second.says("standing by")
    job = half_done(output="out.tsv")
    os.kill(cluster.master.pid, signal.SIGSTOP)
    second.says("job recovered")
    gates.open()
    assert_each_id_once(job.result())
    assert_mapped_once(gates)

    def stored():
        files = [*cluster.store.rglob("reports/*"), *Path().glob("*out*"), *Path().glob(".*")]
        return {path: path.stat().st_ctime_ns for path in files}

    before = stored()
    os.kill(cluster.master.pid, signal.SIGCONT)
    cluster.master.says("standing by")
    assert stored() == before
    second.stop()
    cluster.wait_for_workers(2)
    assert run_wordcount(cluster).stdout == "a\t2\n"


def test_the_leader_keeps_its_place_through_a_restart_of_consul(cluster, half_done, gates):
    cluster.start(workers=2)
    second = cluster.start_master()
    second.says("standing by")
    job = half_done()
    cluster.consul.kill()
    cluster.start_consul()
    cluster.master.says("registered in Consul", times=3)  # the second time was to add its epoch
    for daemon in (second, *cluster.workers):
        daemon.says("registered in Consul", times=2)
    gates.open()
    assert_each_id_once(job.result())
    assert "master up" not in second.log.read_text()


def test_a_master_with_another_store_says_so(cluster, half_done, tmp_path):
    cluster.start(workers=2)
    job = half_done(output="out.tsv")
    cluster.master.stop()
    cluster.store = tmp_path / "other"
    cluster.start_master()
    with pytest.raises(cartwheel.JobFailed, match="the same --store"):
        job.result()
    assert list(Path().glob(".cartwheel*")) == []


def test_a_job_that_is_interrupted_or_cancelled_between_masters_never_publishes(
    cluster, write, gates
):
    cluster.start(workers=1)
    held = write(
        "job.py", "import gates\ndef Map(s, line): gates.arrive('map'); gates.hold()\nReduce = None"
    )
    run = ["run", held, write("text", "x"), f"--cluster={cluster.url}"]
    with started([*CARTWHEEL, *run, "-o", "interrupted"]) as client:
        gates.wait("map")
        detached = invoke(*run, "-o", "cancelled", "--detach").stdout.strip()
        cluster.master.stop()
        cluster.workers[0].stop()
        client.send_signal(signal.SIGINT)
    gates.open()
    cluster.start_master(policy={"no_client_s": 6}).says("master up")
    watcher = cartwheel.Client(cluster.url)
    assert watcher.cancel(detached).status == "cancelled"
    cluster.start_worker()
    wait_for(lambda: {line.status for line in watcher.jobs()} == {"cancelled"})
    assert not [*Path().glob("*ed"), *Path().glob(".cartwheel*")]
