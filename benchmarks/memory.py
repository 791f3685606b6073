"""Ten times the input: time should grow no faster, and memory should stay within its budget."""

import functools
import hashlib
import statistics
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

import cartwheel
from benchmarks import cartwheels
from benchmarks.outputs import rows_in, summarise
from benchmarks.timing import timed
from benchmarks.workloads import MAIN_NAMES, SORT_LINES, Workload, lines_to_sort, workload
from cartwheel.model.limits import LIMITS, MiB

MB_BEYOND_BUDGET = 150
# A job, its memory, and how many times as long it may take
_CASES = [*((name, LIMITS.default_memory_bytes, 12) for name in MAIN_NAMES), ("sort", 64 * MiB, 13)]


def _resident_bytes(process: psutil.Process) -> int:
    """Return the process's peak memory. Only Linux remembers a peak between two samples."""
    with suppress(OSError, psutil.Error):
        if process.cmdline() == psutil.Process().cmdline():
            return 0  # until it has called exec, its memory is this process's
        if sys.platform != "linux":
            return int(process.memory_info().rss)
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return 0


@contextmanager
def peak_resident() -> Iterator[list[int]]:
    """Measure the peak of the largest child process that starts inside the block."""
    peak = [0]
    done = threading.Event()
    me = psutil.Process()

    earlier = set(me.children(recursive=True))

    def watch() -> None:
        while not done.wait(0.2):
            processes = set(me.children(recursive=True)) - earlier
            peak[0] = max([peak[0], *map(_resident_bytes, processes)])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def _tenfold(job: Workload) -> list[Path]:
    return [lines_to_sort(10 * SORT_LINES)] if job.is_sort else job.inputs * 10


def _cached(paths: list[Path]) -> list[Path]:
    """Read the files into the page cache, where the usual input is."""
    for path in set(paths):
        with path.open("rb") as file:
            hashlib.file_digest(file, "sha1")
    return paths


def _check_tenfold(job: Workload, small: Path, large: Path) -> None:
    """Copies multiply each sum by ten, and leave each word's different lengths as they were."""
    if job.is_sort:
        with _tenfold(job)[0].open("rb") as lines:
            expected = summarise(line[:10] + b"\t" + line[10:] for line in lines)
    else:
        ending = b"\n" if job.reduce else b"0\n"
        expected = summarise(row[:-1] + ending for row in rows_in(small, escaped=True))
    if (
        summarise(rows_in(large, escaped=True), sorted_by_first=10 if job.is_sort else 0)
        != expected
    ):
        raise AssertionError(f"ten times the input of {job.name} gave wrong rows")


def scale(rounds: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    small = scratch / "small"
    large = scratch / "output"
    missed = []
    print("| Job | `--memory` | Usual | Tenfold | Times as long | Largest process |")
    print("|---" * 6 + "|", flush=True)
    for name, budget, most in _CASES:
        job = workload(name)
        with cartwheel.Client("local") as client, peak_resident() as peak:
            run = functools.partial(cartwheels.run, client, job.plugin, memory=budget)
            times = [timed(functools.partial(run, job.inputs), small) for _ in range(1 + rounds)]
            usual = statistics.median(times[1:])
            tenfold = statistics.median(
                timed(functools.partial(run, _cached(_tenfold(job))), large) for _ in range(rounds)
            )
        _check_tenfold(job, small, large)
        ratio = tenfold / usual
        peak_mb = peak[0] / 1e6
        budget_mb = budget / 1e6
        metrics = f"{usual:.2f} s | {tenfold:.1f} s | {ratio:.1f} | {peak_mb:.0f} MB"
        print(f"| {name} | {budget // MiB}M | {metrics} |", flush=True)
        if ratio > most:
            missed.append(f"{name}: over {most}x as long")
        if peak_mb > budget_mb + MB_BEYOND_BUDGET:
            missed.append(f"{name}: {peak_mb:.0f} MB")
    return missed
