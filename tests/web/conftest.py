import shutil
import subprocess

import pytest

from tests.support.commands import CARTWHEEL
from tests.support.processes import started
from tests.web.site import Site

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-proxy-server",
]


@pytest.fixture(scope="session")
def site(shared_cluster, consul, tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugin") / "kinds.py"
    plugin.write_text(KINDS)
    consul.publish(plugin)
    with started(
        [*CARTWHEEL, "ui", f"--cluster={shared_cluster.url}"], stdout=subprocess.PIPE, text=True
    ) as ui:
        yield Site(ui.stdout.readline().strip())
        ui.terminate()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright  # Only these tests pay for it.

    expect.set_options(timeout=60_000)
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, site):
    """Any script error, dialog or breach of the content policy fails the test."""
    context = browser.new_context()
    trouble = []
    page = context.new_page()
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda said: "Security Policy" in said.text and trouble.append(said.text))
    page.goto(site.link)
    yield page
    context.close()
    assert trouble == []


KINDS = '''
"""Shows its options.

<b>Not bold.</b>
"""
from pathlib import Path
from typing import Annotated, Literal

def Map(
    source, line, *, times: Annotated[int, "How often"], ratio: float | None = None,
    loud: bool = False, mode: Literal["a", "b"] = "a", sizes: list[int] = (1,), prefix: str = "p",
    extra: Path | None = None,
):
    yield line, repr((times, ratio, loud, mode, list(sizes), prefix, extra and extra.read_text()))

Reduce = None
'''
