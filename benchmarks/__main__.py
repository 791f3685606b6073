import platform
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks import (
    cartwheels,
    files,
    flows,
    growth,
    large,
    latency,
    memory,
    on_ray,
    others,
    overhead,
    shipping,
    simulated,
    speed,
    ui,
    workloads,
)
from benchmarks.daily import aggregates, partitions, reuse
from benchmarks.records import speed as records
from benchmarks.records import tenfold
from benchmarks.records.workloads import NAMES as RECORD_JOBS
from benchmarks.steps import speed as steps
from benchmarks.steps.workloads import NAMES as STEP_JOBS
from cartwheel.common.process import usable_cores
from cartwheel.engine.kernel import IS_NATIVE

CORES = usable_cores()
# Each prints its figures, and returns the targets that it missed.
Part = Callable[[int, Path], list[str]]
USUAL: dict[str, Part] = {
    "latency": lambda rounds, scratch: latency.compare(rounds, CORES, scratch),
    "memory": memory.scale,
    "shipping": shipping.compare,
    "flows": lambda rounds, scratch: flows.compare(rounds, CORES, scratch),
    "files": lambda rounds, scratch: files.compare(rounds, CORES, scratch),
    "records-tenfold": tenfold.measure,
    "reuse": reuse.compare,
    "partitions": partitions.compare,
    "aggregates": aggregates.compare,
    "ui": ui.measure,
    "ray": on_ray.compare,
}
ON_REQUEST: dict[str, Part] = {
    "simulation": lambda rounds, scratch: simulated.measure(),
    "growth": growth.measure,
    "overhead": overhead.measure,
    "crowd": lambda rounds, scratch: large.crowd(scratch),
    "large-sort": lambda rounds, scratch: large.sort(scratch),
    "others": lambda rounds, scratch: others.compare(CORES, scratch),
    "compression": on_ray.compression,
}


DEFAULT = (*workloads.NAMES, "records", "steps", *USUAL)


@click.command()
@click.argument(
    "parts", nargs=-1, type=click.Choice([*DEFAULT, *RECORD_JOBS, *STEP_JOBS, *ON_REQUEST])
)
@click.option(
    "--rounds", default=3, type=click.IntRange(1), help="Timed runs, after one to warm up."
)
@click.option(
    "--no-peers",
    is_flag=True,
    help="Leave the peers out of `records`, and Ray Data and Daft out of `steps`.",
)
def main(parts: tuple[str, ...], rounds: int, no_peers: bool) -> None:
    """Run these parts of the benchmark, or the usual ones. Needs Java 17 and 12 GB of disk."""
    if not IS_NATIVE:
        raise click.ClickException("the native kernel is not built. Install a C compiler")
    parts, missed = parts or DEFAULT, []
    print(
        f"{CORES} cores, {platform.system()} {platform.machine()}, "
        f"Python {platform.python_version()}, PySpark {version('pyspark')}, "
        f"Ray {version('ray')}; median of {rounds}\n"
    )
    with cartwheels.private_home() as scratch:
        for name, part in (USUAL | ON_REQUEST).items():
            if name in parts:
                missed += part(rounds, scratch)
                print(flush=True)
        if jobs := [name for name in RECORD_JOBS if name in parts or "records" in parts]:
            missed += records.compare(jobs, rounds, CORES, scratch, with_peers=not no_peers)
            print(flush=True)
        if jobs := [name for name in STEP_JOBS if name in parts or "steps" in parts]:
            missed += steps.compare(jobs, rounds, CORES, scratch, with_peers=not no_peers)
        if jobs := [part for part in parts if part in workloads.NAMES]:
            missed += speed.compare(jobs, rounds, CORES, scratch)
    if missed:
        sys.exit("\nTargets missed:\n  " + "\n  ".join(missed))


if __name__ == "__main__":
    main(prog_name="./dev.sh bench")
