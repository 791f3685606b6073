"""The UI in real Chromium."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import cartwheel
from tests.support.commands import invoke
from tests.support.jobs import WORDCOUNT

pytestmark = pytest.mark.browser

HELD = '''
"""Counts words, when it is let."""
import gates
from cartwheel import Sum as Reduce

def Map(source, line, *, min_length: int = 1):
    gates.arrive("map")
    gates.hold()
    return [(word, 1) for word in line.split() if len(word) >= min_length]
'''


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV", exact=True).click()
    return Path(download.value.path()).read_text()


def test_publish_fill_in_watch_and_download(page, shared_cluster, write, gates):
    assert "token" not in page.url
    invoke("publish", write("Held Count.py", HELD), f"--cluster={shared_cluster.url}")
    page.get_by_role("link", name="Launch", exact=True).click()
    page.get_by_text("Counts words, when it is let.").click()
    page.get_by_label("min_length").fill("two")
    page.get_by_role("button", name="Run").click()
    expect(page.get_by_label("min_length")).to_have_accessible_description(
        "“two” is not a whole number."
    )
    expect(page.get_by_label("Paths for Input")).to_be_focused()

    page.get_by_label("Input", exact=True).set_input_files(
        [write("a.txt", "to be or\n"), write("b.txt", "a to")]
    )
    page.get_by_label("min_length").fill("2")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("h1 .badge")).to_have_text("running")
    gates.wait("map")
    workers = page.context.new_page()
    workers.goto(page.url.partition("/jobs")[0] + "/workers")
    expect(workers.get_by_text("held-count: map task 0")).to_be_visible()
    workers.close()
    gates.open()
    expect(page.locator("h1 .badge")).to_have_text("succeeded")  # with no reload
    expect(page.get_by_role("cell", name="be", exact=True)).to_be_visible()
    assert downloaded(page) == "key,value\nbe,1\nor,1\nto,2\n"

    first = page.url
    page.get_by_role("button", name="Run again").click()
    expect(page).not_to_have_url(first)
    assert downloaded(page) == "key,value\nbe,1\nor,1\nto,2\n"


def test_find_a_failed_job_and_its_bad_line_by_keyboard(page, consul, write):
    job = write("job.py", "def Map(source, line):\n    yield int(line), 1\nReduce = None")
    with pytest.raises(cartwheel.JobFailed):
        consul.submit(job, write("numbers.txt", "1\n2\nthree\n"), name="by keyboard")
    skip, main = page.get_by_role("link", name="Skip"), page.get_by_role("main")
    search, button = page.get_by_role("searchbox"), page.get_by_role("button", name="Search")
    for key, focused in [("Tab", skip), ("Enter", main), ("Tab", search)]:
        page.keyboard.press(key)
        expect(focused).to_be_focused()
    page.keyboard.type("KEYBOARD\n")
    page.wait_for_url(lambda url: "q=KEYBOARD" in url)
    expect(page.get_by_role("row")).to_have_count(2)
    expect(main).to_be_focused()  # The search keeps #main, so the navigation stays skipped.
    for focused in (search, button, page.get_by_role("link", name="by keyboard")):
        page.keyboard.press("Tab")
        expect(focused).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".trouble pre")).to_contain_text("at numbers.txt, line 3: 'three'")
    expect(page.locator(".trouble pre")).to_contain_text("yield int(line), 1")
    expect(page.locator(".node.failed")).to_have_count(1)


def test_cancel(page, site, consul, write, gates):
    job = consul.submit(write("job.py", HELD), write("text", "a"), output="out", detach=True).job_id
    gates.wait("map")
    page.goto(f"{site.url}/jobs/{job}")
    page.get_by_role("button", name="Cancel").press("Enter")
    expect(page.locator("h1 .badge")).to_have_text("cancelled")


def test_users_text_stays_text_and_no_page_is_wider_than_a_phone(page, site, consul, write):
    nasty = "<img src=x onerror=alert(1)>\"'\x1b[2J" + "W" * 80
    source = """
        import cartwheel, os
        def Map(source, line, *, note: str):
            print(line, os.environ["KEY"])
            cartwheel.count(line)
            yield from [(line, 1 / len(line.strip("!")))] * 2000
        Reduce = lambda key, values: key
    """
    summary = consul.submit(
        write("job.py", source), write(f"{nasty}.txt", f"{nasty}\n!\n"), name=f"{nasty}\r\n\udcff",
        params={"note": nasty}, env={"KEY": "hunter-two"}, skip_bad=1, output="out.tsv",
    )  # fmt: skip
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", "/workers", "/launch", "/launch/kinds", f"/jobs/{summary.job_id}"):
        page.goto(site.url + path)
        expect(page.locator("main img, main b")).to_have_count(0)
        assert page.locator("html").bounding_box()["width"] == 360
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, path
        assert "hunter-two" not in page.content()
    assert page.inner_text("main").count("<img src=x") >= 8
    name = site.get(f"/jobs/{summary.job_id}/result").headers["Content-Disposition"]
    assert re.fullmatch(r'attachment; filename="_img src=x [^"<>/\\\x00-\x1f]+\.tsv"', name)


def test_the_list_has_pages_and_is_live(page, site, consul, write):
    consul.submit(WORDCOUNT, write("text", "a"), name="just now")
    expect(page.get_by_role("link", name="just now")).to_be_visible()
    page.goto(f"{site.url}/?page=2&q=just+now")
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.get_by_role("link", name="Newer").click()
    expect(page.get_by_role("row")).to_have_count(2)


ODD_DEFAULTS = r"""
from typing import Literal

def Map(
    source, line, *, flag: bool = None, zero: bool = 0, mode: Literal["x", "y"] = None,
    sep: str = "\n", unit: str = "\x1f", end: Literal["\r\n", "\n"] = "\n", pat: str | None = None,
    ids: list[int] = (1, 2), limit: int | None = 5,
):
    yield 0, repr([flag, zero, mode, sep, unit, end, pat, ids, limit])

Reduce = None
"""


def test_an_untouched_field_keeps_its_default_and_a_cleared_one_does_not(page, site, consul, write):
    consul.publish(write("odd.py", ODD_DEFAULTS))
    page.goto(f"{site.url}/launch/odd")
    page.set_input_files("input[type=file]", write("text", "x"))
    for name in ("ids", "limit"):
        page.locator(f"[id='option:{name}']").fill("")
    page.get_by_role("button", name="Run").click()
    shown = page.locator(".preview td").last.inner_text()
    assert shown == repr([None, 0, None, "\n", "\x1f", "\n", None, [], None])
