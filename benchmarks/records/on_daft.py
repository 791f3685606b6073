"""Daft, warm, in a process that has packages of its own and no network."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks import offline
from benchmarks.workloads import DATA
from tools import ROOT

VERSION = "0.7.26"
# Daft needs an older pyarrow than the one in constraints.txt, so it cannot be in the `bench` extra.
_PACKAGES = (f"daft=={VERSION}", "pyarrow==25.0.1", "tqdm==4.67.3")


def _installed() -> Path:
    if not (folder := DATA / f"daft-{VERSION}").exists():
        draft = DATA / "daft.part"
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run(
            [*pip, "--no-deps", "--upgrade", f"--target={draft}", *_PACKAGES], check=True
        )
        draft.rename(folder)
    return folder


def started(module: str, **settings: str) -> AbstractContextManager[Callable[..., None]]:
    """Start a module of jobs, as `offline.started` does."""
    settings |= {
        "DO_NOT_TRACK": "1",
        "DAFT_PROGRESS_BAR": "0",
        "PYTHONPATH": os.pathsep.join(map(str, (_installed(), ROOT))),
    }
    return offline.started(module, settings)
