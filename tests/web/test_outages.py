"""Workers and masters go down under an open page."""

import re
import subprocess
from collections import Counter

import pytest
from playwright.sync_api import expect

import cartwheel
from cartwheel.clusters import choose_cluster
from cartwheel.model.reporting import job_events as events
from tests.support.commands import invoke, policy_with, with_policy
from tests.support.processes import started, wait_for

pytestmark = [pytest.mark.browser, pytest.mark.failover]

HELD = """
import cartwheel, gates

def Map(source, line):
    gates.arrive("map")
    gates.hold("maps")
    yield int(line), 1

@cartwheel.step(gpus=0.5, memory="300MB")
def Reduce(key, values):
    gates.arrive("reduce")
    gates.hold()
    return sum(values)
"""


@pytest.fixture
def open_page(browser, cluster):
    """Start a cluster that has a standby and two workers, and return a narrow page of its UI."""
    cluster.start(workers=0)
    cluster.start_master().says("standing by")
    cluster.workers = [cluster.start_worker("--gpus=0") for _ in range(2)]
    command = [*with_policy(), "ui", f"--cluster={cluster.url}"]
    with (
        started(command, stdout=subprocess.PIPE, text=True) as ui,
        browser.new_context(viewport={"width": 360, "height": 700}) as context,
    ):
        page = context.new_page()
        page.goto(ui.stdout.readline().strip())
        cluster.wait_for_workers(2)
        yield page
        ui.terminate()


def test_a_page_goes_on_through_a_lost_worker_and_a_takeover(open_page, cluster, write, gates):
    page = open_page
    url = page.url.rstrip("/")
    ids = write("ids", "".join(f"{number}\n" for number in range(10, 50)))
    options = {"output": "out.tsv", "maps": 2, "reducers": 4, "cluster": cluster.url}
    job = cartwheel.submit(write("job.py", HELD), ids, detach=True, **options).job_id
    gates.wait("map", 2)  # so that each worker holds one run
    gates.open("maps")
    gates.wait("reduce", 2)
    page.goto(f"{url}/jobs/{job}")
    page.evaluate("window.wasNotReloaded = true")
    workers = page.context.new_page()
    workers.goto(f"{url}/workers")
    expect(workers.get_by_text("0.5 of 1 reserved")).to_have_count(2)
    expect(workers.get_by_text(re.compile(r"3\d\d\.\d MB of .* reserved"))).to_have_count(2)

    killed, spared = cluster.workers
    killed.kill()
    card = workers.locator(".card", has=workers.locator(".badge.lost"))
    expect(card).to_contain_text(f"-{killed.pid}-")
    expect(card).to_contain_text(re.compile(r"Lost at\s*\d{4}-\d\d-\d\d [\d:]{8} \S+"))
    expect(workers.locator("main .notice")).to_have_count(0)
    assert re.search(
        f"-{killed.pid}-.* was lost at", invoke("status", "--cluster", cluster.url).stdout
    )
    page.bring_to_front()
    expect(page.locator(".events")).to_contain_text("The output of 1 finished task was lost with")
    journals = cluster.store / "cartwheel" / "store" / "journals" / job
    wait_for(lambda: "WorkLost" in (journals / "0").read_text())

    cluster.master.kill()
    expect(page.locator(".events")).to_contain_text("A new one took over")
    gates.open()
    expect(page.locator("h1 .badge")).to_have_text("succeeded")
    assert page.evaluate("window.wasNotReloaded")
    bars = {"lost": 1, "interrupted": 2, "stage-0": 2, "stage-1": 4, "worker-lost": 1}
    assert {kind: page.locator(f".timeline rect.{kind}").count() for kind in bars} == bars
    expect(page.locator(".timeline rect.outage").last).to_contain_text("A new one took over")
    assert_fits(page)

    spared.stop()
    with choose_cluster(cluster.url, policy_with()).master() as master:
        history = master.view(job).history
        wait_for(lambda: not master.status().workers)
        assert master.status().lost_workers == ()
    kinds = [events.WorkerLost, events.WorkLost, events.MasterReplaced]
    assert [type(one) for one in history.events if type(one) is not events.MasterFroze] == kinds
    assert Counter(one.why for one in history.attempts if one.outcome == "interrupted") == {
        "its worker was lost": 1,
        "its master went down": 1,
    }


def assert_fits(page):
    """The axis's labels are apart, and no cause lies off the side."""
    expect(page.locator(".axis span:visible")).to_have_count(3)
    for label in page.locator(".axis span:visible, .happenings").all():
        assert label.evaluate("box => box.scrollWidth <= box.clientWidth")
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360
