"""Ten times the records: time should grow no faster, and memory should stay within its budget."""

from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import cartwheel
from benchmarks import cartwheels
from benchmarks.memory import peak_resident
from benchmarks.records import outputs
from benchmarks.records.workloads import NAMES, input_of, plugin_of
from benchmarks.timing import take_turns
from cartwheel.model.limits import LIMITS, MiB

MOST_RATIO = 12
MB_BEYOND_BUDGET = 200

_SUMS = ("events", "spent", "revenue")


def _of_ten_copies(job: str, usual: pa.Table) -> pa.Table:
    """Copies repeat each row of etl, and multiply the sums of the other jobs."""
    if job == "etl":
        return usual.take([row // 10 for row in range(10 * len(usual))])
    return pa.table(
        {n: pc.multiply(usual[n], 10) if n in _SUMS else usual[n] for n in usual.column_names}
    )


def _run(job: str, rounds: int, output: Path) -> tuple[float, float, int]:
    """Return the seconds for one copy and for ten, and the bytes of the largest process."""
    path = input_of(job)
    tables = []
    with cartwheel.Client("local") as client, peak_resident() as peak:
        run = partial(cartwheels.run, client, plugin_of(job), format="parquet")
        sizes = {copies: partial(run, [path] * copies) for copies in (1, 10)}
        seconds = take_turns(sizes, rounds, output, lambda _: tables.append(outputs.read(output)))
    outputs.check(f"ten times the input of {job}", tables[1], _of_ten_copies(job, tables[0]))
    return seconds[1], seconds[10], peak[0]


def measure(rounds: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    budget = LIMITS.default_memory_bytes
    missed = []
    print("| Job | `--memory` | Usual | Tenfold | Times as long | Largest process |")
    print("|---" * 6 + "|", flush=True)
    for job in NAMES:
        usual, tenfold, peak = _run(job, rounds, scratch / "output")
        metrics = f"{usual:.2f} s | {tenfold:.1f} s | {tenfold / usual:.1f} | {peak / 1e6:.0f} MB"
        print(f"| {job} | {budget // MiB}M | {metrics} |", flush=True)
        if tenfold > MOST_RATIO * usual:
            missed.append(f"{job}: over {MOST_RATIO}x as long")
        if peak > budget + MB_BEYOND_BUDGET * 1e6:
            missed.append(f"{job}: {peak / 1e6:.0f} MB")
    return missed
