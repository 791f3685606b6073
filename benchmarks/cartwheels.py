"""Cartwheel, warm, on `local` and on a Consul cluster of its own."""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import cartwheel
from benchmarks.workloads import DATA
from cartwheel.common.home import dev_cluster_file


@contextmanager
def private_home() -> Iterator[Path]:
    DATA.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        os.environ["CARTWHEEL_HOME"] = folder
        yield Path(folder)


@contextmanager
def consul_client(
    workers: int, before_start: Callable[[], None] | None = None
) -> Iterator[cartwheel.Client]:
    dev_cluster = [sys.executable, "-m", "tools.dev_cluster"]
    subprocess.run(
        [*dev_cluster, "up", str(workers)],
        stdout=subprocess.DEVNULL,
        check=True,
        preexec_fn=before_start,
    )
    try:
        with cartwheel.Client(dev_cluster_file().read_text().strip()) as client:
            yield client
    finally:
        subprocess.run([*dev_cluster, "down"], stdout=subprocess.DEVNULL, check=True)


def run(
    client: cartwheel.Client,
    plugin: Path,
    inputs: list[Path] | dict[str, Path],
    output: Path,
    **options: Any,
) -> cartwheel.Summary:
    with redirect_stderr(io.StringIO()):
        return client.submit(plugin, inputs, output=output, **options)
