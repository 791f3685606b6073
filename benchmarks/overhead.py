"""The CPU time that a master and its workers spend for each task, slice and byte.

Each is one Python process, and so has about one core however many its machine has.
"""

import itertools
import logging
import statistics
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import flask
import psutil
from werkzeug.serving import make_server

import cartwheel
from benchmarks import cartwheels
from benchmarks.timing import print_table
from benchmarks.workloads import workload
from cartwheel.common.home import own_folder

TASKS = 2000
SIDE = 128


@contextmanager
def _url_of(file: Path) -> Iterator[str]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    site = flask.Flask(__name__, static_folder=file.parent, static_url_path="")
    server = make_server("127.0.0.1", 0, site, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/{file.name}"
    finally:
        server.shutdown()


def _cpu_s(pattern: str) -> float:
    files = own_folder(None, "dev").glob(f"{pattern}.pid")
    return sum(sum(psutil.Process(int(file.read_text())).cpu_times()[:2]) for file in files)


def _spent_s(
    client: cartwheel.Client, rounds: int, scratch: Path, job: str, source: Any, **options: Any
) -> list[float]:
    """Return the master's CPU time for the job, and that of all the workers, without tasks."""
    readings = []
    for _ in range(1 + rounds):
        output = scratch / "overhead"
        cartwheels.run(client, workload(job).plugin, [source], output, overwrite=True, **options)
        readings.append((_cpu_s("master"), _cpu_s("worker-*")))
    return [
        statistics.median(after - before for before, after in itertools.pairwise(series))
        for series in zip(*readings, strict=True)
    ]


def measure(rounds: int, scratch: Path) -> list[str]:
    (text, *_), (lines,) = workload("words").inputs, workload("sort").inputs
    megabytes = lines.stat().st_size / 1e6
    square = {"maps": SIDE, "reducers": SIDE}
    rows: list[list[str | float]] = []
    with _url_of(lines) as url:
        jobs: list[tuple[int, str, float, str, Any, dict[str, int]]] = [
            (1, f"A task, of {TASKS:,} maps", TASKS, "words", text, {"maps": TASKS}),
            (1, f"A task, of {SIDE} maps and {SIDE} reducers", 2 * SIDE, "words", text, square),
            (1, "A megabyte sorted on one worker", megabytes, "sort", lines, {}),
            (1, "The same, read from a URL", megabytes, "sort", url, {}),
            (2, f"A task, of {SIDE} and {SIDE} on two workers", 2 * SIDE, "words", text, square),
            (2, "A megabyte sorted on two workers", megabytes, "sort", lines, {}),
        ]
        for workers, group in itertools.groupby(jobs, lambda job: job[0]):
            with cartwheels.consul_client(workers) as client:
                for _, name, units, job, source, options in group:
                    spent = _spent_s(client, rounds, scratch, job, source, **options)
                    rows.append([name, *(f"{1000 * seconds / units:.2f} ms" for seconds in spent)])
    print_table(["CPU time for", "Master", "Workers"], rows)
    return []
