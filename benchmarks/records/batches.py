"""Call the jobs' functions on a batch of records, and give the peers the results as Arrow."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from benchmarks.jobs import etl, sessions

_TEXT, _INT, _FLOAT, _TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("us")

# The peers are told the types. Cartwheel has to find them.
ROWS = pa.schema(
    {
        "id": _INT,
        "time": _TIME,
        "user": _TEXT,
        "country": _TEXT,
        "action": _TEXT,
        "sku": _TEXT,
        "total": _FLOAT,
    }
)
EVENTS = pa.schema({"user": _TEXT, "time": _TIME, "action": _TEXT, "cents": _INT})
USERS = pa.schema(
    {"user": _TEXT, "first_seen": _TIME, "sessions": _INT, "events": _INT, "spent": _INT}
)
REVENUES = pa.schema({"store": _TEXT, "year": _INT, "revenue": _FLOAT})


def from_rows(rows: list[Any], schema: pa.Schema) -> pa.RecordBatch:
    """Convert dicts or tuples. This is quicker than `from_pylist`, which loops in Python."""
    return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema)))


def map_etl(lines: Iterable[str]) -> pa.RecordBatch:
    return from_rows([row for line in lines for _, row in etl.Map("", json.loads(line))], ROWS)


def map_sessions(lines: Iterable[str]) -> pa.RecordBatch:
    rows = [(user, *event) for line in lines for user, event in sessions.Map("", json.loads(line))]
    return from_rows(rows, EVENTS)


def reduce_sessions(groups: Iterable[tuple[str, Iterable[sessions.Event]]]) -> pa.RecordBatch:
    return from_rows([{"user": user, **sessions.Reduce(user, e)} for user, e in groups], USERS)


def reduce_lists(columns: Iterable[pa.Array]) -> pa.RecordBatch:
    """Take the users, and for each other column of `EVENTS` a list for each user."""
    rows = zip(*(column.to_pylist() for column in columns), strict=True)
    return reduce_sessions((user, zip(*lists, strict=True)) for user, *lists in rows)


def sum_revenues(
    function: Callable[[str, Any], Iterable[tuple[tuple[str, int], float]]], records: Iterable[Any]
) -> pa.RecordBatch:
    sums: defaultdict[tuple[str, int], float] = defaultdict(float)
    for record in records:
        for key, revenue in function("", record):
            sums[key] += revenue
    return from_rows([(*key, revenue) for key, revenue in sums.items()], REVENUES)
