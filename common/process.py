"""Starts and stops a long-running process of ours."""

import asyncio
import gc
import os
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cartwheel.common import cgroups
from cartwheel.model.limits import LIMITS

_OPEN_FILES = 10_240  # the most that macOS allows


@contextmanager
def quick_imports() -> Iterator[None]:
    """Speed up the imports of a server, which are most of its start.

    They leave no garbage to collect, and structlog would import rich, which our logs do not use.
    """
    has_rich = "rich" in sys.modules
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        if not has_rich:
            del sys.modules["rich"]


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def exit_soon() -> None:
    """Set a deadline for the exit of a process that has broken down, and may hang as it stops."""
    timer = threading.Timer(LIMITS.stop_s, os._exit, [1])
    timer.daemon = True
    timer.start()


def allow_many_files() -> None:
    """Raise the limit on open files. Each peer takes one, and shells often allow only 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def usable_cores() -> int:
    """Count the cores that this process may run on, within the quota of its control groups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *cgroups.core_limits()])
