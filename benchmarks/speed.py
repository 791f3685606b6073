"""Each job on each contender, in one run."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import cartwheel
from benchmarks import cartwheels, chart, handwritten, spark
from benchmarks.outputs import rows_in, summarise
from benchmarks.timing import take_turns
from benchmarks.workloads import MAIN_NAMES, Workload, workload

LOCAL = "local"
CONSUL = "Consul"
SPARK = "PySpark"
BY_HAND = "Hand-written"
FLOOR = "Floor"
TIMES_SPARK = 4
MEAN_TIMES_SPARK = 10
MOST_TIMES_FLOOR = 1.3
MOST_TIMES_LOCAL = 1.15

Contender = Callable[[Workload, Path], object]


def measure(
    job: str, contenders: dict[str, Callable[[Path], object]], rounds: int, output: Path
) -> dict[str, float]:
    """Time the contenders, and check that they wrote the same lines."""
    answers = {}

    def inspect(name: str) -> None:
        if name != FLOOR:
            rows = rows_in(output, escaped=name not in (SPARK, BY_HAND))
            answers[name] = summarise(rows, sorted_by_first=10 if job == "sort" else 0)

    seconds = take_turns(contenders, rounds, output, inspect)
    if len(set(answers.values())) != 1 or not answers[LOCAL].number:
        raise AssertionError(f"the outputs of {job} differ: {answers}")
    return seconds


def compare(names: Sequence[str], rounds: int, cores: int, scratch: Path) -> list[str]:
    """Print a table, and return the targets that were missed."""
    table = {}
    with ExitStack() as stack:
        local = stack.enter_context(cartwheel.Client("local"))
        consul = stack.enter_context(cartwheels.consul_client(workers=2))
        context = stack.enter_context(spark.spark_context(cores))
        contenders: dict[str, Contender] = {
            LOCAL: lambda job, output: cartwheels.run(local, job.plugin, job.inputs, output),
            CONSUL: lambda job, output: cartwheels.run(consul, job.plugin, job.inputs, output),
            SPARK: lambda job, output: spark.run(context, job, output),
            BY_HAND: lambda job, output: handwritten.run(job, output, cores),
            FLOOR: lambda job, output: handwritten.floor(job, cores),
        }
        headings = ["Job", *contenders, f"{SPARK} / {LOCAL}", f"{BY_HAND} / {LOCAL}"]
        print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
        for name in names:
            job = workload(name)
            table[name] = seconds = measure(
                name,
                {n: partial(run, job) for n, run in contenders.items()},
                rounds,
                scratch / "output",
            )
            over_spark, over_hand = (seconds[peer] / seconds[LOCAL] for peer in (SPARK, BY_HAND))
            times = " | ".join(f"{time:.2f} s" for time in seconds.values())
            print(f"| {name} | {times} | {over_spark:.1f}x | {over_hand:.1f}x |", flush=True)
    missed = [f"{name}: {miss}" for name in names for miss in _misses(name, table[name])]
    if table.keys() >= set(MAIN_NAMES):
        mean = statistics.geometric_mean(table[n][SPARK] / table[n][LOCAL] for n in MAIN_NAMES)
        print(f"\nThe geometric mean of {', '.join(MAIN_NAMES)} is {mean:.2f}x {SPARK}.")
        if mean < MEAN_TIMES_SPARK:
            missed.append(f"the mean is under {MEAN_TIMES_SPARK}x {SPARK}")
        shown = {"Cartwheel": LOCAL, BY_HAND: BY_HAND, SPARK: SPARK}
        chart.draw({job: {k: table[job][v] for k, v in shown.items()} for job in MAIN_NAMES})
    return missed


def _misses(job: str, seconds: dict[str, float]) -> Iterator[str]:
    local = seconds[LOCAL]
    if seconds[SPARK] < TIMES_SPARK * local:
        yield f"under {TIMES_SPARK}x {SPARK}"
    if seconds[BY_HAND] <= local:
        yield "no faster than the hand-written program"
    if seconds[CONSUL] > MOST_TIMES_LOCAL * local:
        yield f"{CONSUL} takes over {MOST_TIMES_LOCAL}x as long as {LOCAL}"
    if job == "words" and local > MOST_TIMES_FLOOR * seconds[FLOOR]:
        yield f"over {MOST_TIMES_FLOOR}x the floor"
