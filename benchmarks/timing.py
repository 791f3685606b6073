"""Timing that gives each contender a quiet machine."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import psutil

_QUIET_PERCENT = 10


def timed(work: Callable[[Path], object], output: Path, most_settling_s: float = 10) -> float:
    """Wait for earlier writes and work to end, then time the call that writes `output`."""
    shutil.rmtree(output, ignore_errors=True)
    os.sync()
    deadline = time.monotonic() + most_settling_s
    while psutil.cpu_percent(interval=0.2) > _QUIET_PERCENT and time.monotonic() < deadline:
        continue
    started = time.perf_counter()
    work(output)
    return time.perf_counter() - started
