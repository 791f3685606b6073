"""What it costs to get code to a warm cluster: after an edit, and for a first dependency."""

import functools
import itertools
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import cartwheel
from benchmarks import cartwheels
from benchmarks.offline import ONLY_LOOPBACK
from benchmarks.timing import timed
from cartwheel.client.wheels.writer import build_wheel
from tools import ROOT

MOST_EDIT_S = 0.15
TIMES_RAY = 10

_PLUGIN = """\
# /// script
# dependencies = ["{requirement}"]
# ///
import {module}


def Map(source, line):
    yield {expression}, 1


Reduce = None
"""


def _run(client: cartwheel.Client, plugin: Path, expected: object, output: Path) -> None:
    cartwheels.run(client, plugin, [plugin.with_name("line")], output)
    if (rows := (output / "part-00000.tsv").read_text()) != f"{expected}\t1\n":
        raise AssertionError(f"expected {expected}, but the job gave {rows!r}")


def _edit_cost(client: cartwheel.Client, rounds: int, scratch: Path) -> tuple[float, float]:
    plugin = scratch / "edited.py"
    edited = []
    unchanged = []
    for edit in range(1 + rounds):
        expression = f"numpy.add({edit}, 1)"
        plugin.write_text(
            _PLUGIN.format(requirement="numpy", module="numpy", expression=expression)
        )
        submit = functools.partial(_run, client, plugin, edit + 1)
        edited.append(timed(submit, scratch / "output"))
        # The best of several, since it may go to a worker that has yet to install the edit.
        unchanged.append(min(timed(submit, scratch / "output") for _ in range(4)))
    return statistics.median(unchanged[1:]), statistics.median(edited[1:])


def _new_wheels(scratch: Path) -> Iterator[tuple[int, Path]]:
    """Make small wheels that no cache has seen."""
    for number in itertools.count():
        (module := scratch / "source.txt").write_text(f"NUMBER = {number}\n")
        yield number, build_wheel(f"tiny{number}", {"tiny.py": module}, scratch)


def _first_job(client: cartwheel.Client, number: int, wheel: Path, scratch: Path) -> float:
    requirement = f"{wheel.name.partition('-')[0]} @ {wheel.as_uri()}"
    plugin = scratch / "first.py"
    plugin.write_text(
        _PLUGIN.format(requirement=requirement, module="tiny", expression="tiny.NUMBER")
    )
    return timed(functools.partial(_run, client, plugin, number), scratch / "output")


def _first_jobs_on_ray(wheels: list[tuple[int, Path]], scratch: Path) -> list[float]:
    """Time Ray with only loopback, since it picks its address by opening a socket outwards."""
    command = [
        sys.executable,
        "-m",
        "benchmarks.ray_first_job",
        *(f"{n}={path}" for n, path in wheels),
    ]
    offline = {"RAY_USAGE_STATS_ENABLED": "0", "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    printed = subprocess.check_output(
        [*ONLY_LOOPBACK, *command],
        cwd=ROOT,
        env=os.environ | offline | {"HOME": str(scratch)},
        text=True,
    )
    return list(map(float, printed.splitlines()[-1].split()))


def compare(rounds: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    (scratch / "line").write_text("x\n")
    wheels = list(itertools.islice(_new_wheels(scratch), rounds))
    with cartwheels.consul_client(workers=2) as client:
        unchanged, edited = _edit_cost(client, rounds, scratch)
        first = statistics.median(_first_job(client, *wheel, scratch) for wheel in wheels)
    on_ray = statistics.median(_first_jobs_on_ray(wheels, scratch))
    print(
        "| Shipping | Time |\n|---|---|\n"
        f"| A plugin that needs NumPy, unchanged | {unchanged:.2f} s |\n"
        f"| The same, after an edit | {edited:.2f} s |\n"
        f"| A first job that needs a small local wheel | {first:.2f} s |\n"
        f"| The same on Ray | {on_ray:.2f} s |\n\n"
        f"An edit costs {edited - unchanged:.2f} s. The first job is {on_ray / first:.0f}x Ray's."
    )
    missed = []
    if edited - unchanged > MOST_EDIT_S:
        missed.append(f"an edit: over {MOST_EDIT_S} s")
    if on_ray / first < TIMES_RAY:
        missed.append(f"a first job: under {TIMES_RAY}x Ray")
    return missed
