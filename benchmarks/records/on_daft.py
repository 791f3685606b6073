"""Daft, warm, in a process that has packages of its own and no network."""

import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.offline import ONLY_LOOPBACK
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


@contextmanager
def started() -> Iterator[Callable[[str, str, Path, Path], None]]:
    """Yield a function of the job, the way to run it, the input and the output."""
    settings = {
        "DO_NOT_TRACK": "1",
        "DAFT_PROGRESS_BAR": "0",
        "PYTHONPATH": os.pathsep.join(map(str, (_installed(), ROOT))),
    }
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        module = "benchmarks.records.daft_jobs"
        process = subprocess.Popen(
            [*ONLY_LOOPBACK, sys.executable, "-m", module, str(theirs.fileno())],
            env=os.environ | settings,
            pass_fds=[theirs.fileno()],
        )

    def run(job: str, way: str, path: Path, output: Path) -> None:
        ours.send((job, way, str(path), str(output)))
        ours.recv()

    with process, ours:
        try:
            yield run
        finally:
            process.terminate()
