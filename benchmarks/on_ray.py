"""On a Ray cluster of a head and two one-CPU nodes: against Ray Data, and over slow links.

This process makes the cluster. Each contender runs on its head, as this module's `main`.
"""

import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import ray

import cartwheel
from benchmarks import cartwheels
from benchmarks.outputs import rows_in, summarise
from benchmarks.timing import timed
from benchmarks.workloads import workload
from tools import ROOT
from tools.hosts import Host, Network
from tools.ray_cluster import RayHosts

TIMES_RAY_DATA = 4
MEGABITS = (100, 1000)

_STORE_BYTES = 2 * 10**9
# Ray is never quite idle.
_SETTLING_S = 1


class _Site(NamedTuple):
    network: Network
    cluster: RayHosts
    nodes: list[Host]
    scratch: Path

    def run(self, contender: str, jobs: Sequence[str], rounds: int) -> list[tuple[float, object]]:
        """Return each job's seconds and rows."""
        arguments = [contender, str(rounds), str(self.scratch), *jobs]
        done = subprocess.run(
            [*self.cluster.head.prefix, sys.executable, "-m", __name__, *arguments],
            env=self.cluster.environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise AssertionError(f"{contender} failed:\n{done.stderr[-3000:]}")
        return list(json.loads((self.scratch / "measured").read_text()))


@contextmanager
def _site(scratch: Path) -> Iterator[_Site]:
    os.environ["PYTHONPATH"] = str(ROOT)
    folder = Path(tempfile.mkdtemp(dir=scratch))
    with closing(Network(folder)) as network, closing(RayHosts(network)) as cluster:
        nodes = [cluster.add_node(name, store_bytes=_STORE_BYTES) for name in ("one", "two")]
        yield _Site(network, cluster, nodes, folder)


def compare(rounds: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    jobs = ("words", "pairs", "sort")
    missed = []
    for name in jobs:
        workload(name)  # while the package index can be reached
    with _site(scratch) as site:
        ours, theirs = (site.run(contender, jobs, rounds) for contender in ("cartwheel", "data"))
    print("| Job | Cartwheel on Ray | Ray Data | Ray Data / Cartwheel |\n|---|---|---|---|")
    for name, (seconds, rows), (peers_seconds, peers_rows) in zip(jobs, ours, theirs, strict=True):
        if rows != peers_rows:
            raise AssertionError(f"the outputs of {name} differ: {rows} and {peers_rows}")
        ratio = peers_seconds / seconds
        print(f"| {name} | {seconds:.2f} s | {peers_seconds:.2f} s | {ratio:.1f}x |")
        if ratio < TIMES_RAY_DATA:
            missed.append(f"{name}: under {TIMES_RAY_DATA}x Ray Data")
    return missed


def compression(rounds: int, scratch: Path) -> list[str]:
    jobs = ("pairs", "sort")
    for name in jobs:
        workload(name)
    print("| Link | Job | Plain | zstd |\n|---|---|---|---|", flush=True)
    with _site(scratch) as site:
        for megabits in MEGABITS:
            for node in site.nodes:
                site.network.limit(node, megabits)
            plain, packed = (site.run(name, jobs, rounds) for name in ("plain", "cartwheel"))
            for name, (without, rows), (with_it, same) in zip(jobs, plain, packed, strict=True):
                if rows != same:
                    raise AssertionError(f"compression changed the rows of {name}")
                print(f"| {megabits:,} Mbit/s | {name} | {without:.2f} s | {with_it:.2f} s |")
    return []


def main(contender: str, rounds: str, folder: str, *jobs: str) -> None:
    settings = {"env_vars": {"CARTWHEEL_COMPRESS": "0"}} if contender == "plain" else {}
    ray.init("auto", runtime_env=settings, log_to_driver=False, logging_level=logging.ERROR)
    output = Path(folder, "output")
    measured = []
    work: Callable[[Path], object]
    with cartwheel.Client("ray") as client:
        for job in map(workload, jobs):
            if contender == "data":
                from benchmarks import ray_data

                work = partial(ray_data.run, job)
                rows = ray_data.rows_in(output)
            else:
                work = partial(cartwheels.run, client, job.plugin, job.inputs)
                rows = rows_in(output, escaped=True)
            times = [timed(work, output, _SETTLING_S) for _ in range(1 + int(rounds))]
            summary = summarise(rows, sorted_by_first=10 if job.is_sort else 0)
            measured.append((statistics.median(times[1:]), summary))
    Path(folder, "measured").write_text(json.dumps(measured))


if __name__ == "__main__":
    main(*sys.argv[1:])
