"""The jobs that only wait: slow lines and keys against a pool, async calls against the ideal."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import cartwheel
from benchmarks import cartwheels
from benchmarks.jobs import async_calls, slow_keys, slow_lines
from benchmarks.outputs import rows_in
from benchmarks.speed import BY_HAND, LOCAL
from benchmarks.steps import by_hand
from benchmarks.steps.workloads import ASYNC_MS, SLOW_MS, waits_file
from benchmarks.timing import Work, print_table, take_turns

MOST_TIMES_POOL = 1.2
MOST_TIMES_IDEAL = 1.3

_SLOW_JOBS = {
    "slow-lines": (slow_lines, by_hand.map_slow_lines, "waits.txt"),
    "slow-gzip": (slow_lines, by_hand.map_slow_lines, "waits.txt.gz"),
    "slow-keys": (slow_keys, by_hand.reduce_slow_keys, "waits.txt"),
}


def _measure(
    contenders: Mapping[str, Work], milliseconds: Sequence[int], rounds: int, scratch: Path
) -> dict[str, float]:
    output = scratch / "output"
    expected = [f"{number}\t{wait}\n".encode() for number, wait in enumerate(milliseconds)]

    def inspect(name: str) -> None:
        if list(rows_in(output, escaped=False)) != expected:
            raise AssertionError(f"{name} did not write a row for each line, in order")

    return take_turns(contenders, rounds, output, inspect)


def against_pool(
    client: cartwheel.Client, jobs: Sequence[str], rounds: int, cores: int, scratch: Path
) -> Iterator[str]:
    rows: list[list[str | float]] = []
    for job in jobs:
        plugin, on_pool, name = _SLOW_JOBS[job]
        path = waits_file(scratch / name, SLOW_MS)
        contenders: dict[str, Work] = {
            LOCAL: partial(cartwheels.run, client, Path(str(plugin.__file__)), [path]),
            BY_HAND: partial(on_pool, path, cores),
        }
        ours, pools = _measure(contenders, SLOW_MS, rounds, scratch).values()
        rows.append([job, ours, pools, f"{ours / pools:.2f}x"])
        if ours > MOST_TIMES_POOL * pools:
            yield f"{job}: over {MOST_TIMES_POOL}x as long as the pool"
    print_table(["Job", LOCAL, BY_HAND, f"{LOCAL} / {BY_HAND}"], rows)


def against_ideal(
    client: cartwheel.Client, rounds: int, cores: int, scratch: Path
) -> Iterator[str]:
    path = waits_file(scratch / "waits.txt", ASYNC_MS)
    work = partial(cartwheels.run, client, Path(async_calls.__file__), [path])
    ours = _measure({LOCAL: work}, ASYNC_MS, rounds, scratch)[LOCAL]
    ideal = sum(ASYNC_MS) / 1000 / (async_calls.CONCURRENCY * cores)
    print_table(
        ["Job", LOCAL, "Ideal", f"{LOCAL} / Ideal"],
        [["async", ours, ideal, f"{ours / ideal:.2f}x"]],
    )
    if ours > MOST_TIMES_IDEAL * ideal:
        yield f"async: over {MOST_TIMES_IDEAL}x as long as the ideal"
