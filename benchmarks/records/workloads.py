"""The jobs, and their seeded inputs, which are made once and kept."""

import json
import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads import kept
from tools import ROOT

NAMES = ("etl", "sessions", "table")
EVENTS = 600_000
USERS = 40_000
SALES = 2_000_000
STORES = 50

_COUNTRIES = ("br", "de", "fr", "gb", "in", "jp", "ng", "us")
_ACTIONS = ("view", "view", "view", "search", "add_to_cart", "purchase")


def _event_lines() -> Iterator[bytes]:
    chance = random.Random(0)
    midnight = datetime(2024, 3, 4)
    for number in range(EVENTS):
        user = chance.randrange(USERS)
        event = {
            "id": number,
            "time": (midnight + timedelta(seconds=chance.randrange(24 * 3600))).isoformat(),
            "user": {"id": f"user-{user:05}", "country": _COUNTRIES[user % len(_COUNTRIES)]},
            "action": chance.choice(_ACTIONS),
            "item": {
                "sku": f"S{chance.randrange(5000):04}",
                "cents": chance.randrange(100, 20_000),
                "count": chance.randint(1, 5),
            },
        }
        yield f"{json.dumps(event)}\n".encode()


def _sales_file() -> Iterator[bytes]:
    chance = np.random.default_rng(0)
    stores = pa.array(f"store {number:02}" for number in range(STORES))
    columns = {
        "store": stores.take(chance.integers(STORES, size=SALES)),
        "day": np.datetime64("2020-01-01") + chance.integers(5 * 365, size=SALES),
        "price": chance.uniform(1, 200, SALES).round(2),
        "quantity": chance.uniform(0.1, 10, SALES).round(3),
    }
    pq.write_table(pa.table(columns), file := pa.BufferOutputStream())
    yield file.getvalue().to_pybytes()


def input_of(job: str) -> Path:
    if job == "table":
        return kept(f"sales-{SALES}.parquet", _sales_file)
    return kept(f"events-{EVENTS}.jsonl", _event_lines)


def plugin_of(job: str) -> Path:
    return ROOT / "benchmarks" / "jobs" / f"{job}.py"
