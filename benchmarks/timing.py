"""Timing that gives each contender a quiet machine."""

import os
import shutil
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

_QUIET_PERCENT = 10
_MOST_SETTLING_S = 10

Name = TypeVar("Name")
# It writes the output that it is given.
Work = Callable[[Path], object]


def timed(work: Work, output: Path, most_settling_s: float = _MOST_SETTLING_S) -> float:
    """Wait for earlier writes and work to end, then time the call that writes `output`."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    deadline = time.monotonic() + most_settling_s
    while psutil.cpu_percent(interval=0.2) > _QUIET_PERCENT and time.monotonic() < deadline:
        continue
    started = time.perf_counter()
    work(output)
    return time.perf_counter() - started


def take_turns(
    contenders: Mapping[Name, Work],
    rounds: int,
    output: Path,
    inspect: Callable[[Name], object],
    most_settling_s: float = _MOST_SETTLING_S,
) -> dict[Name, float]:
    """Return each contender's median seconds, after a round to warm up.

    They take turns, so that a slow spell of the machine hits them all. `inspect` is called for
    each while its last output is still there.
    """
    seconds: dict[Name, list[float]] = {name: [] for name in contenders}
    for number in range(1 + rounds):
        for name, contender in contenders.items():
            seconds[name].append(timed(contender, output, most_settling_s))
            if number == rounds:
                inspect(name)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | float]]) -> None:
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        print(f"| {' | '.join(c if isinstance(c, str) else f'{c:.2f} s' for c in row)} |")
    print(flush=True)
