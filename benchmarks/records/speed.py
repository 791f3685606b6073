"""Each job against its peers, etl against its floor, and Arrow batches against a plain loop."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import cartwheel
from benchmarks import cartwheels
from benchmarks.records import by_hand, on_daft, on_spark, outputs
from benchmarks.records.workloads import NAMES, input_of, plugin_of
from benchmarks.speed import BY_HAND, FLOOR, LOCAL, SPARK
from benchmarks.timing import Work, print_table, take_turns

DAFT = "Daft"
MEAN_TIMES_SPARK = 5
MOST_TIMES_FLOOR = 1.5
MOST_OVER_LOOP_S = 0.3

_PEERS = (SPARK, DAFT, BY_HAND)
# The peer's own column expressions stand in for Map.
_EXPRESSIONS = "expressions"
_WAYS = {
    SPARK: {
        "etl": ["mapInArrow", "RDD"],
        "sessions": ["mapInArrow", "RDD", _EXPRESSIONS],
        "table": ["mapInArrow", "RDD", _EXPRESSIONS],
    },
    DAFT: {
        "etl": ["threads", "processes"],
        "sessions": ["threads", "processes", _EXPRESSIONS],
        "table": ["threads", "processes", _EXPRESSIONS],
    },
}
_FOLDERS = {"Parquet": "parquet", "CSV": "csv", "JSON Lines": "jsonl"}
_ONE_FILE = "One Parquet file"
_DECLARED = "Parquet, with a declared schema"
_NO_PAIRS = "Nothing: `Map` makes each row and drops it"
_SCHEMA = """
Columns = {
    "id": int, "time": datetime, "user": str, "country": str, "action": str, "sku": str,
    "total": float,
}
"""

_Peer = Callable[[str, str, Path, Path], None]


class _Entry(NamedTuple):
    contender: str
    way: str = ""


_OURS = _Entry(LOCAL, "Parquet")
_Seconds = dict[_Entry, float]


@dataclass(frozen=True)
class _Bench:
    client: cartwheel.Client
    rounds: int
    cores: int
    scratch: Path

    def ours(self, plugin: Path, path: Path, **options: Any) -> Work:
        options = {"format": "parquet", **options}
        return partial(cartwheels.run, self.client, plugin, [path], **options)

    def by_hand(self, job: str, path: Path) -> Work:
        return partial(by_hand.run, job, path, cores=self.cores)

    def measure(self, job: str, entries: Mapping[_Entry, Work]) -> _Seconds:
        """Time the entries, and check each one's output against that of the first."""
        output = self.scratch / "output"
        first: list[pa.Table] = []

        def inspect(entry: _Entry) -> None:
            if entry.contender != FLOOR and entry.way != _NO_PAIRS:
                found = outputs.read(output)
                first[:] = first or [found]
                outputs.check(f"in {job}, {entry}", found, first[0])

        return take_turns(entries, self.rounds, output, inspect)


def _etl_variants(bench: _Bench) -> dict[_Entry, Work]:
    plugin, path = plugin_of("etl"), input_of("etl")
    source = plugin.read_text()
    (plugins := bench.scratch / "plugins").mkdir()
    (declared := plugins / "declared.py").write_text(source + _SCHEMA)
    before, after = source.split("yield (), row")
    (silent := plugins / "silent.py").write_text(f"{before}yield from (){after}")

    def into_one_file(output: Path) -> None:
        output.mkdir()
        bench.ours(plugin, path)(output / "rows.parquet")

    ways = {name: bench.ours(plugin, path, format=format) for name, format in _FOLDERS.items()} | {
        _ONE_FILE: into_one_file,
        _DECLARED: bench.ours(declared, path),
        _NO_PAIRS: bench.ours(silent, path, format="tsv"),
    }
    entries = {_Entry(LOCAL, way): work for way, work in ways.items()}
    return entries | {_Entry(FLOOR): bench.by_hand("floor", path)}


def _peer_entries(bench: _Bench, job: str, peers: Mapping[str, _Peer]) -> dict[_Entry, Work]:
    entries: dict[_Entry, Work] = {
        _Entry(peer, way): partial(run, job, way, input_of(job))
        for peer, run in peers.items()
        for way in _WAYS[peer][job]
    }
    return entries | {_Entry(BY_HAND): bench.by_hand(job, input_of(job))}


def _best(seconds: _Seconds, peer: str) -> float:
    """Return the peer's least time among the ways that call the job's own functions."""
    return min(s for (name, way), s in seconds.items() if name == peer and way != _EXPRESSIONS)


def _against_peers(table: dict[str, _Seconds]) -> Iterator[str]:
    over_spark = {job: _best(seconds, SPARK) / seconds[_OURS] for job, seconds in table.items()}
    print_table(
        ["Job", LOCAL, SPARK, f"{DAFT} {on_daft.VERSION}", BY_HAND, f"{SPARK} / {LOCAL}"],
        [
            [job, seconds[_OURS], *(_best(seconds, p) for p in _PEERS), f"{over_spark[job]:.1f}x"]
            for job, seconds in table.items()
        ],
    )
    ways = [*dict.fromkeys(e for s in table.values() for e in s if e.contender in (SPARK, DAFT))]
    print_table(
        ["Each way", *table],
        [[", ".join(entry), *(s.get(entry, "") for s in table.values())] for entry in sorted(ways)],
    )
    for job, seconds in table.items():
        for entry, time in seconds.items():
            # With expressions, table calls no Python at all. Sessions still calls Reduce.
            is_rival = entry.contender in _PEERS and (job, entry.way) != ("table", _EXPRESSIONS)
            if is_rival and time <= seconds[_OURS]:
                yield f"{job}: no faster than {', '.join(filter(None, entry))}"
    if len(table) == len(NAMES):
        best = statistics.geometric_mean(over_spark.values())
        rdds = statistics.geometric_mean(s[_Entry(SPARK, "RDD")] / s[_OURS] for s in table.values())
        print(f"The geometric mean is {rdds:.2f}x {SPARK}'s RDDs, and {best:.2f}x its best.\n")
        if rdds < MEAN_TIMES_SPARK:
            yield f"records: the mean is under {MEAN_TIMES_SPARK}x {SPARK}'s RDDs"


def _against_floor(seconds: _Seconds) -> Iterator[str]:
    floor = seconds[_Entry(FLOOR)]
    ours = {way: time for (name, way), time in seconds.items() if name == LOCAL}
    print_table(
        ["etl into", LOCAL, FLOOR, f"{LOCAL} / {FLOOR}"],
        [[way, time, floor, f"{time / floor:.2f}x"] for way, time in ours.items()],
    )
    for way in _FOLDERS:
        if ours[way] > MOST_TIMES_FLOOR * floor:
            yield f"etl into {way}: over {MOST_TIMES_FLOOR}x the floor"


def _against_loop(bench: _Bench) -> Iterator[str]:
    path, loop = input_of("table"), _Entry(BY_HAND)
    table = {
        job: bench.measure(
            job, {_OURS: bench.ours(plugin_of(job), path), loop: bench.by_hand(job, path)}
        )
        for job in ("table_batches", "add_column")
    }
    extra = {job: seconds[_OURS] - seconds[loop] for job, seconds in table.items()}
    print_table(
        ["Arrow batches", LOCAL, "A plain loop", "Difference"],
        [[job, *seconds.values(), extra[job]] for job, seconds in table.items()],
    )
    if extra["table_batches"] > MOST_OVER_LOOP_S:
        yield f"table_batches: over {MOST_OVER_LOOP_S} s longer than a plain loop"


def compare(
    jobs: Sequence[str], rounds: int, cores: int, scratch: Path, *, with_peers: bool
) -> list[str]:
    """Print the tables, and return the targets that were missed."""
    missed: list[str] = []
    with ExitStack() as stack:
        bench = _Bench(stack.enter_context(cartwheel.Client("local")), rounds, cores, scratch)
        peers = {}
        if with_peers:
            peers[SPARK] = stack.enter_context(on_spark.started(cores))
            peers[DAFT] = stack.enter_context(on_daft.started("benchmarks.records.daft_jobs"))
        table = {}
        for job in jobs:
            entries = {_OURS: bench.ours(plugin_of(job), input_of(job))}
            entries |= _etl_variants(bench) if job == "etl" else {}
            entries |= _peer_entries(bench, job, peers) if peers else {}
            table[job] = bench.measure(job, entries)
        if peers:
            missed += _against_peers(table)
        else:
            print_table(["Job", LOCAL], [[job, seconds[_OURS]] for job, seconds in table.items()])
        if "etl" in jobs:
            missed += _against_floor(table["etl"])
        if "table" in jobs:
            missed += _against_loop(bench)
    return missed
