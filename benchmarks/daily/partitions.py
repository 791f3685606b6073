"""A month of events into a table with a partition for each day, and into one with none."""

import json
import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

import cartwheel
from benchmarks import cartwheels
from benchmarks.records import outputs
from benchmarks.records.workloads import plugin_of
from benchmarks.timing import print_table, take_turns
from benchmarks.workloads import kept

EVENTS = 1_500_000
DAYS = 30
MOST_TIMES_PLAIN = 1.5

_PLAIN = "No partitions"
_PARTITIONED = f"{DAYS} partitions"
_CASES = [("parquet", "in day order"), *((f, "interleaved") for f in ("parquet", "csv", "jsonl"))]
_ACTIONS = ("view", "view", "view", "search", "add_to_cart", "purchase")


def _event_lines(*, in_order: bool) -> Iterator[bytes]:
    chance = random.Random(0)
    for number in range(EVENTS):
        day = number * DAYS // EVENTS if in_order else chance.randrange(DAYS)
        time = datetime(2024, 3, 1) + timedelta(day, chance.randrange(24 * 3600))
        event = {
            "id": number,
            "time": time.isoformat(),
            "user": f"user-{chance.randrange(40_000):05}",
            "action": chance.choice(_ACTIONS),
            "cents": chance.randrange(100, 20_000),
        }
        yield f"{json.dumps(event)}\n".encode()


def _measure(
    client: cartwheel.Client, events: Path, format: str, rounds: int, output: Path
) -> dict[str, float]:
    tables = {}

    def read(name: str) -> None:
        table = pa.table(duckdb.sql(f"from '{output}/**/*.{format}'"))
        tables[name] = table.select(sorted(table.column_names)).sort_by("id")
        if name == _PARTITIONED and (files := len(list(output.glob("day=*/part-*")))) != DAYS:
            raise AssertionError(f"{DAYS} partitions were written in {files} files")

    plain = partial(cartwheels.run, client, plugin_of("daily_rows"), [events], format=format)
    contenders = {_PLAIN: plain, _PARTITIONED: partial(plain, partition_by="day")}
    seconds = take_turns(contenders, rounds, output, read)
    outputs.check("the partitioned job", tables[_PARTITIONED], tables[_PLAIN])
    return seconds


def compare(rounds: int, scratch: Path) -> list[str]:
    missed = []
    rows: list[list[str | float]] = []
    with cartwheel.Client("local") as local:
        for format, order in _CASES:
            name = f"month-{EVENTS}-{order.replace(' ', '-')}.jsonl"
            events = kept(name, partial(_event_lines, in_order=order != "interleaved"))
            seconds = _measure(local, events, format, rounds, scratch / "output")
            ratio = seconds[_PARTITIONED] / seconds[_PLAIN]
            case = f"{format}, {order}"
            rows.append([case, seconds[_PLAIN], seconds[_PARTITIONED], f"{ratio:.2f}x"])
            if ratio > MOST_TIMES_PLAIN:
                missed.append(f"{_PARTITIONED}, {case}: over {MOST_TIMES_PLAIN}x as long as none")
    print_table([f"{EVENTS:,} rows", _PLAIN, _PARTITIONED, "Ratio"], rows)
    return missed
