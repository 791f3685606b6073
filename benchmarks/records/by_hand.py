"""The jobs on a forked pool with json and pyarrow, and those on Arrow batches in plain threads."""

import gc
import json
import multiprocessing
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.handwritten import load_partitions, save_partitions, share_of_lines
from benchmarks.jobs import add_column, etl, sessions, table, table_batches
from benchmarks.records import batches

# Rows that become dicts stay in the processor's cache. Arrow's own routines like more at a time.
_FEW_ROWS = 2048
_MANY_ROWS = 65_536

# It takes the input, which share of it is its own, the number of shares, and the output.
_Phase = Callable[[Path, int, int, Path], Any]


def _in_processes(phases: list[_Phase], path: Path, output: Path, cores: int) -> list[Any]:
    output.mkdir()
    pa.array([0])  # The first conversion imports pandas, which each child would otherwise do.
    with multiprocessing.get_context("fork").Pool(cores, gc.disable) as pool:
        shares = [(path, share, cores, output) for share in range(cores)]
        return [pool.starmap(phase, shares, 1) for phase in phases][-1]


def _in_threads(phase: _Phase, path: Path, output: Path, cores: int) -> list[Any]:
    output.mkdir()
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(lambda share: phase(path, share, cores, output), range(cores)))


def _chunks(path: Path, share: int, shares: int) -> Iterator[list[str]]:
    return (lines for _, lines in share_of_lines([path], share, shares))


def _sales(path: Path, share: int, shares: int, rows: int) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path) as file:
        groups = range(share, file.num_row_groups, shares)
        yield from file.iter_batches(rows, groups, use_threads=False) if groups else ()


def _write(parts: Iterable[pa.RecordBatch], number: int, output: Path) -> None:
    if parts := list(parts):
        pq.write_table(pa.Table.from_batches(parts), output / f"part-{number}.parquet")


def _write_totals(sums: list[pa.RecordBatch], output: Path) -> None:
    totals = pa.Table.from_batches(sums).group_by(["store", "year"]).aggregate([("revenue", "sum")])
    _write(totals.rename_columns({"revenue_sum": "revenue"}).to_batches(), 0, output)


def _only_map(path: Path, share: int, shares: int, output: Path) -> None:
    consume = deque[Any](maxlen=0).extend
    for lines in _chunks(path, share, shares):
        for line in lines:
            consume(etl.Map("", json.loads(line)))


def _convert_events(path: Path, share: int, shares: int, output: Path) -> None:
    _write(map(batches.map_etl, _chunks(path, share, shares)), share, output)


def _group_events(path: Path, share: int, shares: int, output: Path) -> None:
    groups = defaultdict(list)
    for lines in _chunks(path, share, shares):
        for line in lines:
            for user, event in sessions.Map("", json.loads(line)):
                groups[user].append(event)
    partitions: list[dict[str, Any]] = [{} for _ in range(shares)]
    for user, events in groups.items():
        partitions[hash(user) % shares][user] = events
    save_partitions(partitions, share, output)


def _reduce_events(path: Path, share: int, shares: int, output: Path) -> None:
    groups, *others = load_partitions(share, shares, output)
    for other in others:
        for user, events in other.items():
            groups.setdefault(user, []).extend(events)
    _write([batches.reduce_sessions(groups.items())], share, output)


def _sum_rows(path: Path, share: int, shares: int, output: Path) -> pa.RecordBatch:
    rows = (batch.to_pylist() for batch in _sales(path, share, shares, _FEW_ROWS))
    return batches.sum_revenues(table.Map, chain.from_iterable(rows))


def _sum_batches(path: Path, share: int, shares: int, output: Path) -> pa.RecordBatch:
    return batches.sum_revenues(table_batches.Map, _sales(path, share, shares, _MANY_ROWS))


def _add_column(path: Path, share: int, shares: int, output: Path) -> None:
    sales = _sales(path, share, shares, _MANY_ROWS)
    _write((wider for batch in sales for _, wider in add_column.Map("", batch)), share, output)


def run(job: str, path: Path, output: Path, cores: int) -> None:
    match job:
        case "floor":
            _in_processes([_only_map], path, output, cores)
        case "etl":
            _in_processes([_convert_events], path, output, cores)
        case "sessions":
            _in_processes([_group_events, _reduce_events], path, output, cores)
        case "table":
            _write_totals(_in_processes([_sum_rows], path, output, cores), output)
        case "table_batches":
            _write_totals(_in_threads(_sum_batches, path, output, cores), output)
        case "add_column":
            _in_threads(_add_column, path, output, cores)
