"""How long the UI's pages take in Chromium, with a long history and a large job."""

import io
import json
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path

from playwright.sync_api import sync_playwright

import cartwheel
from benchmarks.workloads import workload

JOBS = TASKS = 10_000
MOST_S = 1


def _fill_history(home: Path) -> str:
    """Fill the store with one real job and copies of its report."""
    words = workload("pairs")
    with redirect_stderr(io.StringIO()):
        plugin = workload("words").plugin
        output = home / "large.tsv"
        job = cartwheel.submit(
            plugin, words.inputs, output=output, maps=TASKS, cluster="local"
        ).job_id
    reports = home / "store" / "reports"
    report = json.loads((reports / f"{job}.json").read_text())
    for number in range(JOBS):
        copy = report | {"job_id": f"20200101-000000-{number:012x}", "name": f"past {number}"}
        (reports / f"{copy['job_id']}.json").write_text(json.dumps(copy, indent=1))
    return str(job)


def measure(rounds: int, home: Path) -> list[str]:
    pages = {
        f"The list, with {JOBS:,} past jobs": "/",
        "Its last page": f"/?page={JOBS // 50}",
        "A search that finds only the oldest": "/?q=past+0",
        f"A job of {TASKS:,} tasks": f"/jobs/{_fill_history(home)}",
    }
    missed = []
    command = [sys.executable, "-P", "-m", "cartwheel", "ui", "--cluster=local"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui,
        sync_playwright() as browsers,
    ):
        try:
            assert ui.stdout is not None
            link = ui.stdout.readline().strip()
            quiet = ["--disable-background-networking", "--disable-component-update"]
            page = browsers.chromium.launch(
                executable_path=shutil.which("chromium"), args=quiet
            ).new_page()
            page.goto(link)
            print("| Page | First load | Later |\n|---|---|---|")
            for name, path in pages.items():
                seconds = []
                for _ in range(1 + rounds):
                    started = time.perf_counter()
                    answer = page.goto(link.partition("/?")[0] + path)
                    seconds.append(time.perf_counter() - started)
                    if answer is None or not answer.ok or not page.locator("tbody tr").count():
                        raise AssertionError(f"{path} shows nothing")
                print(f"| {name} | {seconds[0]:.2f} s | {statistics.median(seconds[1:]):.2f} s |")
                if max(seconds[0], statistics.median(seconds[1:])) > MOST_S:
                    missed.append(f"{name}: over {MOST_S} s")
        finally:
            ui.terminate()
    return missed
