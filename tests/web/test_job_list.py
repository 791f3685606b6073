"""The list of jobs, and what the pages say of a `local` job that is killed and then resumed."""

import os
import re
import signal
import subprocess
import time
from datetime import UTC, datetime

import psutil
import pytest

from cartwheel.client.console.text import moment
from cartwheel.client.rpc.job_search import periods_in
from cartwheel.clusters import choose_cluster
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.master.persistence.job_store import JobStore
from cartwheel.master.persistence.lease import ClusterLease
from cartwheel.master.persistence.store import Store
from cartwheel.master.views.jobs import JobQueries
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import new_job_id
from cartwheel.model.reporting import job_events as events
from cartwheel.model.reporting.queries import JobSearch
from tests.support.commands import invoke, local_client, policy_with, with_policy
from tests.support.jobs import WORDCOUNT
from tests.support.processes import started, wait_for
from tests.web.site import Site

HELD = """
import gates

def Map(source, line):
    yield line, 1

def Partition(key):
    return key

def Reduce(key, values):
    gates.arrive("reduce")
    gates.hold()
    return sum(values)
"""


@pytest.fixture
def local_site(own_home):
    with started([*with_policy(), "ui"], stdout=subprocess.PIPE, text=True) as ui:
        yield Site(ui.stdout.readline().strip())
        ui.terminate()


def names_found(site, text=""):
    return re.findall(r'href="/jobs/[^"]+">(.*?)</a>', site.get("/", params={"q": text}).text)


def test_a_killed_job_is_failed_and_resumable_and_then_has_one_history(local_site, write, gates):
    site = local_site
    run = ["run", write("job.py", HELD), write("text", "a\n"), "--output=out", "--name=nightly"]
    with started([*with_policy(), *run, "--reducers=1"]) as client, local_client() as local:
        ((master, _),) = gates.wait("reduce")
        (line,) = local.jobs()
        job = line.job_id
        wait_for(lambda: b"s1-t0-a1" in Store().files.read_appended(f"journals/{job}/0"))
        with local._chosen_cluster().master() as another:
            assert another.view(job).report.warnings == ("it is running on another cluster",)
        # As the master of `./dev.sh up`, which shares the store but never ends a `local` job
        standing = JobQueries(JobStore(Store(), ClusterLease(Store().files), None, policy_with()))
        assert standing.view(job).report.status == "running"
        with pytest.raises(InvalidRequest, match="Cancel it there"):
            standing.check_cancellable(job)
        os.kill(master, signal.SIGSTOP)  # or it would cancel the job as its client goes
        client.kill()
        client.wait()
        os.kill(master, signal.SIGKILL)
        wait_for(lambda: standing.search(JobSearch(), {}).lines[0].status == "failed")
        seen = standing.view(job)
        assert (seen.report.status, seen.resume_cluster) == ("failed", "local")
        assert seen.history.attempts[-1].outcome == "interrupted"

        def view():
            with local._chosen_cluster().master(job) as connection:
                return connection.view(job)

        page = site.get(f"/jobs/{job}").text
        assert "nightly: failed" in page
        assert "The master went silent, and there was none to take over." in page
        assert "reduce task 0: interrupted" in page
        assert view().resumable_until > time.time()
        assert not view().can_replay
        first_s = view().report.duration

        local.submit(WORDCOUNT, "text", name="later")
        assert names_found(site) == ["later", "nightly"]
        assert names_found(site, "FAILED  nightly") == ["nightly"]
        assert names_found(site, "later failed") == []
        assert names_found(site, f"{moment(line.submitted)} nightly") == ["nightly"]
        assert names_found(site, moment(line.submitted - 24 * 3600)[:10]) == []

        write("job.py", HELD.replace("return key", "return key[:1]"))
        gates.open()
        assert invoke("resume", job).returncode == 0
        assert names_found(site) == ["nightly", "later"]
        resumed = view()
        assert local.jobs()[0].duration == resumed.report.duration > first_s
    assert resumed.resumable_until is None
    assert list(map(type, resumed.history.events)) == [events.MasterDied, events.Resumed]
    assert [
        (one.stage_name, one.outcome) for one in resumed.history.attempts if one.stage >= 0
    ] == [
        ("map", "discarded"),
        ("reduce", "interrupted"),
        ("map", "won"),
        ("reduce", "won"),
    ]
    assert "The job was resumed" in site.get(f"/jobs/{job}").text


def test_a_view_says_what_can_still_be_done_about_a_failure(own_home, write):
    plugin = write("job.py", "def Map(source, line):\n    yield int(line), 1\nReduce = None")
    invoke("run", plugin, write("text", "x"), "--output=out")
    store = Store()
    with local_client() as local, local._chosen_cluster().master() as master:
        job = local.jobs()[0].job_id
        view = master.view(job)
        assert view.can_replay
        assert view.resume_cluster == ""
        store.note_slurm_cluster(job, "slurm:-p gpu")
        on_slurm = master.view(job)
        assert on_slurm.resume_cluster == "slurm:-p gpu"
        assert on_slurm.resumable_until - view.resumable_until == pytest.approx(29 * 24 * 3600)
        store.forget_work(job)
        assert master.view(job).resumable_until is None
        assert not master.view(job).can_replay
        with pytest.raises(InvalidRequest, match="kept for as long as its job can be resumed"):
            master.failed_task(job)


@pytest.mark.parametrize("job", [new_job_id(), "nonsense"], ids=["unknown", "no id"])
def test_an_unknown_job_is_not_found_on_any_route(site, job):
    answers = [site.get(f"/jobs/{job}{route}") for route in ("", "/log", "/rejects", "/result")]
    answers += [site.post(f"/jobs/{job}{route}") for route in ("/cancel", "/again")]
    assert [answer.status_code for answer in answers] == [404] * 6
    assert [answer for answer in answers if answer.history] == []


@pytest.mark.failover
def test_a_call_to_a_frozen_master_fails_even_while_another_connection_is_open(own_home):
    cluster = choose_cluster("local", policy_with())
    with cluster.master() as earlier:
        earlier.status()
        child = psutil.Process(cluster._child.pid)
        child.suspend()
        try:
            wait_for(lambda: child.status() == psutil.STATUS_STOPPED)
            with pytest.raises(MasterUnreachable), cluster.master() as master:
                master.plugins()
        finally:
            child.resume()
    cluster.close()


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "start", "seconds"),
    [
        ("2026-07-01 12:30:05 CEST", "2026-07-01 10:30:05", 1),
        ("2026-01-01 00:30 cet", "2025-12-31 23:30", 60),
        ("2026-10-25", "2026-10-24 22:00", 25 * 3600),
        ("2026-02", "2026-01-31 23:00", 28 * 24 * 3600),
    ],
)
def test_a_date_is_searched_for_in_the_zone_that_it_is_shown_in(in_berlin, text, start, seconds):
    (period,) = periods_in(f"nightly {text} failed 2026-13-01 9999-12 run-2026-01-01")
    assert period.phrase == text
    assert period.start == datetime.fromisoformat(start).replace(tzinfo=UTC).timestamp()
    assert period.end - period.start == seconds
    assert re.fullmatch(r"\S+ \S+ CES?T", moment(period.start))
