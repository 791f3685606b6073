"""The client, `jobs`, `wait`, the web UI's view and the report file say the same, true thing."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import cartwheel
from cartwheel.clusters import choose_cluster
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.model.execution.faults import Fault
from tests.support.commands import invoke, local_client, policy_with, with_policy
from tests.support.jobs import WORDCOUNT
from tests.support.processes import is_gone, started, wait_for

pytestmark = pytest.mark.usefixtures("own_home")

IMPATIENT_OF_THE_STORE = {"no_store_s": 0}
HELD = """
import gates
def Map(source, line): gates.arrive("map"); gates.hold(); yield line, 1
Reduce = None
"""
# Faults, which `in_masters` runs at the start of every master
KILLED_AT = """
sys.addaudithook(
    lambda event, args: event == {!r} and {!r} in str(args[0]) and os.path.exists("armed")
    and (os.unlink("armed"), os.kill(os.getpid(), 9))
)
"""
FULL_STORE = """
from cartwheel.common.storage.backends import DiskStorage
def unless_full(write):
    def call(*arguments, **options):
        if os.path.exists("full"):
            raise OSError(28, "No space left on device")
        return write(*arguments, **options)
    return call
DiskStorage.write, DiskStorage.append = map(unless_full, (DiskStorage.write, DiskStorage.append))
sys.addaudithook(
    lambda event, args: event == "os.link" and str(args[0]).endswith("gate/new")
    and open("full", "w").close()
)
"""
BROKEN_TICK = """
from cartwheel.master.scheduler.core import Scheduler
def review_workers(self, review=Scheduler._review_workers):
    return 1 / 0 if self.jobs and os.path.exists({!r}) else review(self)
Scheduler._review_workers = review_workers
"""
BROKEN_LINK = """
from cartwheel.master.connections.pool import ConnectionPool
ConnectionPool._hold = lambda self, member: 1 / 0
"""
BROKEN_THREAD = """
from cartwheel.common.discovery.consul_api import Agent
Agent.members = lambda self, role, after=0: 1 / 0
"""
OUTPUT_OUT_OF_REACH = """
from cartwheel.common.commit.committer import OutputCommitter
from cartwheel.common.commit.disk import DiskStaging
DiskStaging.is_reachable = lambda self: False
OutputCommitter._has_our_manifest = lambda self: False
"""


@pytest.fixture
def in_masters(write, tmp_path, monkeypatch):
    def inject(source):
        indented = source.replace("\n", "\n    ")
        condition = (
            "'master' in sys.orig_argv or 'cartwheel.clusters.local.server' in str(sys.orig_argv)"
        )
        write("site/sitecustomize.py", f"import os, sys\nif {condition}:{indented}")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    return inject


def assert_all_say(status, cluster="local"):
    """Check that the file `report` has that status, and that every other view agrees with it."""
    report = json.loads(Path("report").read_text())
    job = report["job_id"]
    with cartwheel.Client(choose_cluster(cluster, policy_with(**IMPATIENT_OF_THE_STORE))) as client:
        assert [line.status for line in client.jobs(job)] == [status]
        with client._chosen_cluster().master(job) as session:
            viewed = session.view(job).report
        try:
            waited = client.wait(job)
        except cartwheel.JobFailed as failed:
            waited = failed.summary
    for told in (viewed, waited):
        assert told.status == report["status"]
        assert told.error == report["error"]
    assert report["status"] == status
    return report


@pytest.mark.parametrize(
    ("event", "path", "status"),
    [("os.rename", "gate/new", "failed"), ("os.rename", "gate/old", "succeeded")],
)
def test_local_is_killed_while_it_publishes(inline, write, in_masters, event, path, status):
    inline.submit(WORDCOUNT, write("old", "old"), output="out")
    in_masters(KILLED_AT.format(event, path))
    write("armed", "")
    run = ["run", WORDCOUNT, write("new", "new"), "-o", "out", "--overwrite", "--report=report"]
    assert invoke(*run).returncode == {"failed": 1, "succeeded": 0}[status]
    assert not os.path.exists("armed")
    assert_all_say(status)
    rows = "".join(part.read_text() for part in Path("out").glob("part-*"))
    assert rows == ("old\t1\n" if status == "failed" else "new\t1\n")
    assert not list(Path().glob(".cartwheel*"))


def test_a_warm_cluster_notices_that_another_was_killed(write, gates):
    with cartwheel.Client("local") as client:
        assert client.jobs() == []
        run = ["run", write("job.py", HELD), write("text", "x"), "-o", "out", "--detach"]
        invoke(*run, "--report=report")
        psutil.Process(master := gates.wait("map")[0][0]).kill()
        wait_for(lambda: is_gone(master))
        assert client.jobs()[0].status == "failed"
    assert "cartwheel resume" in assert_all_say("failed")["error"]


@pytest.mark.parametrize("status", ["failed", "succeeded"])
def test_the_store_fills_before_or_just_after_publishing(write, gates, in_masters, status):
    in_masters(FULL_STORE)
    run = ["run", write("job.py", HELD), write("text", "x"), "-o", "out.tsv", "--report=report"]
    with started([*with_policy(IMPATIENT_OF_THE_STORE), *run]):
        gates.wait("map")
        if status == "failed":
            write("full", "")
        gates.open()
    assert os.path.exists("out.tsv") == (status == "succeeded")
    assert_all_say(status)
    os.unlink("full")
    report = assert_all_say(status)
    assert status == "succeeded" or "No space left" in report["error"]
    assert os.listdir("home/store/local") == []
    assert not list(Path().glob(".cartwheel*"))


@pytest.mark.failover
def test_a_clients_commit_outlives_a_master_whose_store_was_full(cluster, write, in_masters):
    in_masters(FULL_STORE + OUTPUT_OUT_OF_REACH)
    cluster.start(workers=1, policy=IMPATIENT_OF_THE_STORE)
    full = cluster.folder / "full"
    script = f"""
import sys
from cartwheel.cli import main
sys.addaudithook(
    lambda event, args: event == "os.link" and str(args[0]).endswith("gate/new")
    and open({str(full)!r}, "w").close()
)
main()
"""
    on_cluster = f"--cluster={cluster.url}"
    run = ["run", WORDCOUNT, write("text", "x"), "-o", "out.tsv", "--report=report", on_cluster]
    subprocess.run([sys.executable, "-c", script, *run], check=True)
    cluster.master.kill()
    full.unlink()
    cluster.start_master(policy={"no_client_s": 0}).says("master up")
    (line,) = wait_for(lambda: cartwheel.Client(cluster.url).jobs("cancelled"))
    assert invoke("wait", line.job_id, on_cluster).returncode == 0
    assert_all_say("succeeded", cluster.url)
    assert Path("out.tsv").read_text() == "x\t1\n"
    assert not list(Path().glob(".cartwheel*"))


def test_waiting_brings_a_detached_jobs_report_up_to_date(write):
    write("in/.hidden", "")
    write("in/text", "a")
    job = invoke("run", WORDCOUNT, "in", "-o", "out", "--detach", "--report=report")
    assert json.loads(Path("report").read_text())["status"] == "running"
    assert invoke("wait", job.stdout.strip(), "--report=second").returncode == 0
    assert Path("report").read_text() == Path("second").read_text()
    assert assert_all_say("succeeded")["skipped"] == ["in/.hidden"]


def test_a_fault_in_the_tick_of_local_fails_its_job(write, gates, in_masters):
    in_masters(BROKEN_TICK.format("."))
    run = ["run", write("job.py", HELD), write("text", "x"), "--report=report"]
    done = subprocess.run([*with_policy(), *run], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr
    assert_all_say("failed")


@pytest.mark.failover
def test_a_master_with_a_fault_exits_and_a_standby_goes_on(
    cluster, write, gates, in_masters, tmp_path, monkeypatch, background
):
    in_masters(BROKEN_TICK.format(str(tmp_path / "armed")))
    cluster.start(workers=1)
    monkeypatch.delenv("PYTHONPATH")
    cluster.start_master().says("standing by")
    job = background(
        cartwheel.submit, write("job.py", HELD), write("text", "x"), cluster=cluster.url
    )
    gates.wait("map")
    write("armed", "")
    assert cluster.master.process.wait(60) == 1
    assert "ZeroDivisionError" in cluster.master.log.read_text()
    gates.open()
    assert list(job.result().results()) == [("x", 1)]


@pytest.mark.parametrize("fault", [BROKEN_LINK, BROKEN_THREAD], ids=["link", "thread"])
def test_a_master_exits_when_it_loses_any_task_that_it_needs(cluster, in_masters, fault):
    in_masters(fault)
    cluster.start_consul()
    cluster.start_worker()
    master = cluster.start_master()
    assert master.process.wait(60) == 1
    assert "ZeroDivisionError" in master.log.read_text()


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_a_client_that_publishes_after_its_master_has_given_up_on_it(
    cluster, write, in_masters, fate
):
    in_masters(OUTPUT_OUT_OF_REACH)
    cluster.start_consul()
    cluster.start_master(policy={"no_client_s": 1, "vanished_caller_s": 1})
    cluster.start_worker()
    cluster.wait_for_workers(1)
    moment = "gate/new" if fate == signal.SIGSTOP else "gate/old"
    # The signal goes to the thread that renames. Sent to the process, it could let that run on.
    script = f"""
import signal, sys, threading
from cartwheel.cli import main
fates = [{int(fate)}]
sys.addaudithook(
    lambda event, args: event == "os.rename" and str(args[0]).endswith({moment!r})
    and fates and signal.pthread_kill(threading.get_ident(), fates.pop())
)
main()
"""
    run = ["run", WORDCOUNT, write("text", "a"), "-o", "out", f"--cluster={cluster.url}"]
    watcher = cartwheel.Client(cluster.url)
    with started([sys.executable, "-c", script, *run, "--report=report"]) as client:
        (line,) = wait_for(lambda: watcher.jobs("cancelled"))
        client.send_signal(signal.SIGCONT)
    if fate == signal.SIGKILL:
        invoke("wait", line.job_id, run[-1], "--report=report")
    assert assert_all_say("succeeded", cluster.url)["outputs"][0]["rows"] == 1
    assert Path("out/part-00000.tsv").read_text() == "a\t1\n"
    assert not list(Path().glob(".cartwheel*"))


def test_ctrl_c_just_after_publishing_is_too_late(write):
    script = """
import sys
from cartwheel.cli import main
def interrupt(event, args, once=[KeyboardInterrupt]):
    if event == "os.rename" and str(args[0]).endswith("gate/old") and once:
        raise once.pop()
sys.addaudithook(interrupt)
main()
"""
    run = ["run", WORDCOUNT, write("text", "a"), "-o", "out", "--cluster=inline", "--report=report"]
    subprocess.run([sys.executable, "-c", script, *run], check=False)
    assert json.loads(Path("report").read_text())["status"] == "succeeded"
    assert sorted(os.listdir()) == ["home", "out", "report", "text"]


def test_a_job_that_a_full_store_failed_is_not_blamed_on_its_plugin(write, in_masters):
    in_masters(FULL_STORE)
    fills = f"""
        def Map(source, line):
            open({os.path.abspath("full")!r}, "w").close()
            yield line, 1
        Reduce = None
    """
    run = ["run", write("job.py", fills), write("text", "a"), "-o", "out", "--report=report"]
    assert invoke(*run, policy=IMPATIENT_OF_THE_STORE).returncode == 1
    os.unlink("full")
    job = json.loads(Path("report").read_text())["job_id"]
    with local_client() as client, client._chosen_cluster().master() as master:
        assert master.view(job).history.fault == Fault("cluster")


def test_a_call_ends_when_its_local_master_freezes():
    with local_client(local_silence_s=2) as client, client._chosen_cluster().master() as master:
        master.describe()  # Only a call on an open connection could wait for ever.
        child = client._chosen_cluster()._child
        child.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(child.pid, os.WUNTRACED)
            with pytest.raises(MasterUnreachable):
                master.plugins()
        finally:
            child.send_signal(signal.SIGCONT)
