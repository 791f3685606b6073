"""As much as one machine can show: many workers and tasks, and a sort that fills the disk."""

import base64
import resource
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import cartwheel
from benchmarks import cartwheels
from benchmarks.memory import peak_resident
from benchmarks.outputs import rows_in, summarise
from benchmarks.workloads import workload

WORKERS = 32
MAPS = 2000
REDUCERS = 500
OPEN_FILES = 1024
SORT_BYTES = 20 * 10**9
SORT_MEMORY = "128M"

# The input, its runs and the output, with some to spare
_DISK_PER_BYTE = 3.5
_BATCH_ROWS = 100_000
_Rows = NDArray[np.uint8]


def crowd(scratch: Path) -> list[str]:
    job = workload("words")
    output = scratch / "crowd"
    (text, *_) = job.inputs

    def limit_files() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    with cartwheels.consul_client(WORKERS, limit_files) as client:
        summary = cartwheels.run(client, job.plugin, [text], output, maps=MAPS, reducers=REDUCERS)
    counts = Counter(text.read_text().split())
    expected = summarise(f"{word}\t{count}\n".encode() for word, count in counts.items())
    if summarise(rows_in(output, escaped=True)) != expected:
        raise AssertionError("the crowd's counts are wrong")
    tasks = [stage["tasks"] for stage in summary.stats["stages"]]
    print(f"{WORKERS} workers ran {tasks} tasks in {summary.duration:.0f} s.")
    return [f"crowd: it ran {tasks} tasks"] if tasks != [MAPS, REDUCERS] else []


def _checksum(rows: _Rows) -> int:
    """Return a checksum of 100-byte rows that does not depend on their order."""
    factors = np.random.default_rng(0).integers(2**63, size=25, dtype=np.uint64) * 2 + 1
    hashes = rows.view(np.uint32).astype(np.uint64) @ factors
    return int(((hashes ^ (hashes >> 29)) * hashes).sum())


def _write_lines(path: Path, batches: int) -> int:
    chance = np.random.default_rng(1)
    checksum = 0
    with path.open("wb") as file:
        for _ in range(batches):
            text = bytearray(base64.b64encode(chance.bytes(75 * _BATCH_ROWS)))
            (rows := np.frombuffer(text, np.uint8).reshape(-1, 100))[:, -1] = ord("\n")
            checksum += _checksum(rows)
            file.write(text)
    return checksum % 2**64


def _sorted_rows(folder: Path) -> Iterator[_Rows]:
    """Read the sorted output back, without the tab after each key."""
    previous = b""
    for part in sorted(folder.glob("part-*")):
        with part.open("rb") as file:
            while data := file.read(101 * _BATCH_ROWS):
                rows = np.frombuffer(data, np.uint8).reshape(-1, 101)
                keys = rows[:, :10].copy().view("S10")[:, 0]
                if keys[0] < previous or (keys[1:] < keys[:-1]).any():
                    raise AssertionError(f"{part.name} is out of order")
                previous = keys[-1]
                yield np.concatenate([rows[:, :10], rows[:, 11:]], axis=1)


def sort(scratch: Path) -> list[str]:
    size = min(SORT_BYTES, shutil.disk_usage(scratch).free / _DISK_PER_BYTE)
    lines = scratch / "lines"
    output = scratch / "sorted"
    expected = _write_lines(lines, int(size // (100 * _BATCH_ROWS)))
    with cartwheel.Client("local") as client, peak_resident() as peak:
        started = time.monotonic()
        cartwheels.run(client, workload("sort").plugin, [lines], output, memory=SORT_MEMORY)
        seconds = time.monotonic() - started
    lines.unlink()
    if sum(map(_checksum, _sorted_rows(output))) % 2**64 != expected:
        raise AssertionError("the sort lost or changed rows")
    shutil.rmtree(output)
    print(
        f"{size / 1e9:.1f} GB sorted in {seconds:.0f} s. Largest process: {peak[0] / 1e6:.0f} MB."
    )
    return []
