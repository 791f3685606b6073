"""What every long-running process of ours needs."""

import asyncio
import os
import resource
import signal
import threading
from contextlib import suppress

from cartwheel.model.limits import LIMITS

_OPEN_FILES = 10_240  # the most that macOS allows


def stop_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def exit_soon() -> None:
    """For a process that has broken down, and may hang on its orderly way out."""
    timer = threading.Timer(LIMITS.stop_s, os._exit, [1])
    timer.daemon = True
    timer.start()


def allow_many_files() -> None:
    """Each peer takes a connection, and shells often allow only 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
