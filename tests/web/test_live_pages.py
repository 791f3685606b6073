"""Open pages stay true, say when they cannot, and recover by themselves."""

import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support.commands import CARTWHEEL
from tests.support.processes import started
from tools.consul_agent import free_ports

pytestmark = pytest.mark.browser

TALKATIVE = """
import gates
Reduce = None

def Map(source, line):
    print("\\n".join(f"{line} {number}" for number in range(200)), flush=True)
    gates.hold(line)
"""


@contextmanager
def link_of_ui(cluster, port):
    command = [*CARTWHEEL, "ui", f"--cluster={cluster.url}", f"--listen={port}"]
    with started(command, stdout=subprocess.PIPE, text=True) as ui:
        yield ui.stdout.readline().strip()
        ui.terminate()


def test_a_page_goes_on_under_a_selection_and_its_log_follows(page, site, consul, write, gates):
    plugin, lines = write("job.py", TALKATIVE), write("text", "first\nsecond\ngo\n")
    job = consul.submit(plugin, lines, output="out", maps=1, detach=True).job_id
    page.goto(f"{site.url}/jobs/{job}")
    log = page.locator("[data-follow]")
    below = "log => log.scrollHeight - log.scrollTop - log.clientHeight"
    expect(log).to_contain_text("first 199")
    assert log.evaluate(below) < 2
    page.reload()
    assert log.evaluate(below) < 2

    page.locator(".heading .id").select_text()
    gates.open("first")
    expect(log).to_contain_text("second 199")
    assert log.evaluate(below) < 2

    log.evaluate("log => log.scrollTop = 100")
    gates.open("second")
    gates.open()
    expect(page.locator("h1 .badge")).to_have_text("succeeded")
    expect(log).to_contain_text("go 199")
    assert log.evaluate("log => log.scrollTop") == 100
    assert page.evaluate("getSelection().toString()") == job


@pytest.mark.failover
def test_pages_say_what_is_down_and_recover(page, cluster):
    cluster.start(workers=0)
    (port,) = free_ports(1)
    banner = page.get_by_role("status")
    page.set_viewport_size({"width": 360, "height": 150})
    with link_of_ui(cluster, port) as link:
        page.goto(link)
        cluster.master.stop()
        expect(banner).to_contain_text("The cluster does not answer")
        page.keyboard.press("End")
        page.wait_for_function("() => scrollY > 50")
        expect(banner).to_be_in_viewport(ratio=1)

        late = page.context.new_page()
        assert late.goto(link.replace("/?", "/launch?")).status == 503
        cluster.start_master()
        expect(late.get_by_role("heading")).to_have_text("Launch a job")
        late.close()
        expect(banner).to_be_empty()

    expect(banner).to_contain_text("web UI cannot be reached")
    with link_of_ui(cluster, port) as link:
        expect(banner).to_contain_text("has been restarted. Open the new link")
        page.context.new_page().goto(link)
        expect(banner).to_be_empty()
