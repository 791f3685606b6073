"""The launch form's script, in real Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.processes import wait_for
from tests.web.launching import ECHO

pytestmark = pytest.mark.browser


@pytest.fixture
def form(page, site, consul, write):
    consul.publish(write("echo.py", ECHO))
    page.goto(f"{site.url}/launch/echo")
    page.get_by_label("Input", exact=True).set_input_files(write("a.txt", "x"))
    return page


def test_an_error_and_a_lost_answer_lose_nothing_and_start_one_job(form, consul):
    run = form.get_by_role("button", name="Run")
    form.get_by_label("Times").fill("two")
    run.click()
    expect(form.get_by_label("Times")).to_be_focused()
    expect(form.get_by_role("listitem")).to_contain_text("a.txt")

    form.get_by_label("Times").fill("2")
    form.get_by_label("b,c").check()
    form.get_by_text("More settings").click()
    form.get_by_label("Job name").fill("answer lost")
    held = []

    def hold(route):
        held.append(route)

    form.route("**/launch/echo@*", hold)
    run.dblclick()
    wait_for(lambda: form.get_by_role("progressbar", name="Upload").is_visible() and held)
    (route,) = held
    assert route.fetch(max_redirects=0).status == 303
    route.abort()
    expect(form.get_by_text("No answer came")).to_be_visible()

    form.unroute("**/launch/echo@*")
    run.click()
    form.wait_for_url(re.compile("/jobs/"))
    (job,) = consul.jobs("answer lost")
    (part,) = Path(consul.wait(job.job_id).output).glob("part-*")
    assert "x x  a b,c" in part.read_text()


def test_too_many_files_are_not_sent_and_a_link_opens_more_settings(form):
    chooser = form.get_by_label("Input", exact=True)
    files = [{"name": f"{n}", "mimeType": "text/plain", "buffer": b""} for n in range(1001)]
    chooser.set_input_files(files)
    assert "That is 1,001 files" in chooser.evaluate("chooser => chooser.validationMessage")
    form.goto(f"{form.url}#encoding")
    expect(form.get_by_label("Text encoding")).to_be_focused()
