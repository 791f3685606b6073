"""A group-by over a month of logs, run afresh and with the work of earlier days kept."""

import json
import random
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cartwheel
from benchmarks import cartwheels
from benchmarks.jobs import daily_totals
from benchmarks.timing import print_table, timed
from benchmarks.workloads import kept

DAYS = 31
DAY_BYTES = 20_000_000
KEYS = 10_000
TIMES_FRESH = 10
MOST_FIRST_COST = 1.1

FRESH = "Fresh"
FIRST = "First run with --reuse"
NEW_DAY = "One new day"
SAME = "Nothing changed"
WARM = "A warm client"
# It runs the job into an output, with or without reuse, and returns the map stage's stats.
Submit = Callable[[Path, bool], dict[str, int]]


def _day(number: int) -> Iterator[bytes]:
    chance = random.Random(number)
    size = 0
    while size < DAY_BYTES:
        request = {
            "time": f"2027-01-{number:02}T{chance.randrange(24):02}:{chance.randrange(60):02}:00",
            "path": f"/page/{chance.randrange(KEYS)}",
            "user": f"user-{chance.randrange(100_000)}",
            "status": chance.choice((200, 200, 200, 304, 404)),
            "bytes": chance.randrange(100_000),
        }
        size += len(line := f"{json.dumps(request)}\n".encode())
        yield line


def compare(rounds: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    days = [kept(f"requests-{day:02}.jsonl", partial(_day, day)) for day in range(1, DAYS + 1)]
    plugin = Path(daily_totals.__file__)

    def by_command(output: Path, reuse: bool) -> dict[str, int]:
        report = scratch / "report.json"
        run = ["run", plugin, *days, "-o", output, "--report", report, "--cluster=local"]
        command = [sys.executable, "-P", "-m", "cartwheel", *run, *["--reuse"] * reuse]
        subprocess.run(list(map(str, command)), check=True, stderr=subprocess.DEVNULL)
        return dict(json.loads(report.read_text())["stats"]["stages"][0])

    with cartwheel.Client("local") as client:

        def by_client(output: Path, reuse: bool) -> dict[str, int]:
            summary = cartwheels.run(client, plugin, days, output, reuse=reuse)
            return dict(summary.stats["stages"][0])

        warm = _measure(by_client, days[-1], rounds, scratch)
    cold = _measure(by_command, days[-1], rounds, scratch)
    print_table(
        ["A group-by over 31 days", *warm, f"{FRESH} / {NEW_DAY}", f"{FIRST} / {FRESH}"],
        [
            [name, *s.values(), f"{s[FRESH] / s[NEW_DAY]:.1f}x", f"{s[FIRST] / s[FRESH]:.2f}x"]
            for name, s in ((WARM, warm), ("A new command", cold))
        ],
    )
    missed = []
    if warm[FRESH] < TIMES_FRESH * warm[NEW_DAY]:
        missed.append(f"reuse: a new day is under {TIMES_FRESH}x as fast as a fresh run")
    if warm[FIRST] > MOST_FIRST_COST * warm[FRESH]:
        missed.append(f"reuse: the first run costs over {MOST_FIRST_COST}x")
    return missed


def _measure(submit: Submit, last_day: Path, rounds: int, scratch: Path) -> dict[str, float]:
    output = scratch / "output"
    seconds = defaultdict(list)
    answers = set()
    stats: dict[str, dict[str, int]] = {}

    def run(case: str) -> None:
        def work(output: Path) -> None:
            stats[case] = submit(output, case != FRESH)

        seconds[case].append(timed(work, output))
        answers.add("".join(part.read_text() for part in sorted(output.glob("part-*"))))

    for _ in range(1 + rounds):
        run(FRESH)
        shutil.rmtree(scratch / "worker" / "kept-work", ignore_errors=True)
        run(FIRST)
        last_day.touch()  # which makes it a file that no job has seen
        run(NEW_DAY)
        run(SAME)
        mapped = {case: stage["bytes_in"] - stage["bytes_reused"] for case, stage in stats.items()}
        if (mapped[NEW_DAY], mapped[SAME]) != (last_day.stat().st_size, 0) or len(answers) > 1:
            raise AssertionError(f"the answers differ, or the wrong bytes were mapped: {mapped}")
    return {case: statistics.median(times[1:]) for case, times in seconds.items()}
