"""`Aggregate` with a count, two sums and a mean, against one `Sum` over the same orders."""

import json
import math
import random
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import cartwheel
from benchmarks.cartwheels import run
from benchmarks.outputs import rows_in
from benchmarks.timing import print_table, take_turns

_JOBS = Path(__file__).parents[1] / "jobs"
_PLUGINS = {"Sum": _JOBS / "one_sum.py", "Aggregate": _JOBS / "four_aggregates.py"}
_ORDERS = 2_000_000
_KEYS = {"store": 100, "customer": 200_000}
_MOST_TIMES_SUM = 1.5


def compare(rounds: int, scratch: Path) -> list[str]:
    """Print the table, and return the targets that were missed."""
    orders, output = scratch / "orders.jsonl", scratch / "totals"
    _write_orders(orders)
    rows: list[list[str | float]] = []
    missed = []
    with cartwheel.Client("local") as client:
        for field, keys in _KEYS.items():
            contenders = {
                name: partial(run, client, plugin, [orders], params={"by": field})
                for name, plugin in _PLUGINS.items()
            }
            check = partial(_check, output, _expected(orders, field))
            seconds = take_turns(contenders, rounds, output, check)
            ratio = seconds["Aggregate"] / seconds["Sum"]
            rows.append([f"{keys:,}", seconds["Sum"], seconds["Aggregate"], f"{ratio:.2f}x"])
            if ratio > _MOST_TIMES_SUM:
                missed.append(f"Aggregate by {keys:,} keys takes {ratio:.2f}x as long as one Sum")
    orders.unlink()
    print(f"{_ORDERS:,} orders in JSON Lines\n")
    print_table(["Keys", "One Sum", "A count, two sums and a mean", "Ratio"], rows)
    return missed


def _write_orders(path: Path) -> None:
    chance = random.Random(0)
    with path.open("w") as file:
        for _ in range(_ORDERS):
            order: dict[str, Any] = {
                field: f"{field}-{chance.randrange(keys)}" for field, keys in _KEYS.items()
            }
            order["items"] = chance.randrange(1, 20)
            order["amount"] = chance.randrange(100, 100_000) / 100
            order["minutes"] = chance.randrange(10, 900) / 10
            file.write(json.dumps(order) + "\n")


def _expected(orders: Path, field: str) -> dict[str, dict[str, float]]:
    groups = defaultdict(list)
    with orders.open() as file:
        for order in map(json.loads, file):
            groups[order[field]].append((order["items"], order["amount"], order["minutes"]))
    expected = {}
    for key, group in groups.items():
        items, amounts, minutes = zip(*group, strict=True)
        expected[key] = {
            "orders": len(group),
            "items": sum(items),
            "revenue": math.fsum(amounts),
            "minutes": statistics.mean(minutes),  # which is exact, and rounded once
        }
    return expected


def _check(output: Path, expected: dict[str, dict[str, float]], name: str) -> None:
    cells = (row.decode().split("\t") for row in rows_in(output, escaped=False))
    found = {key: json.loads(value) for key, value in cells}
    if found != {key: row["revenue"] if name == "Sum" else row for key, row in expected.items()}:
        raise AssertionError(f"{name} wrote other totals")
