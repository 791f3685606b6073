"""The jobs on Daft. This is the process that `on_daft` starts.

Python is called through batch functions, which take half the time of row-wise ones.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import daft
import pyarrow as pa
from daft import DataType, col

from benchmarks import offline
from benchmarks.jobs import table
from benchmarks.records import batches


def _function(convert: Callable[..., pa.RecordBatch], schema: pa.Schema, way: str) -> Any:
    def on_batch(*series: Any) -> pa.Array:
        return convert(*(column.to_arrow() for column in series)).to_struct_array()

    types = DataType.from_arrow_type(pa.struct(schema))
    mark = daft.func.batch(return_dtype=types, unnest=True, use_process=way == "processes")
    return mark(on_batch)


def _map_lines(
    path: str, function: Callable[[list[str]], pa.RecordBatch], schema: pa.Schema, way: str
) -> Any:
    on_lines = _function(lambda lines: function(lines.to_pylist()), schema, way)
    return daft.read_text(path).select(on_lines(col("text")))


def _reduce(events: Any, way: str) -> Any:
    user, *others = map(col, batches.EVENTS.names)
    reduce = _function(lambda *columns: batches.reduce_lists(columns), batches.USERS, way)
    lists = events.groupby(user).agg(*(column.list_agg() for column in others))
    return lists.select(reduce(user, *others))


def _map_sales(sales: pa.StructArray) -> pa.RecordBatch:
    """A function gives a row for each row, so it cannot sum."""
    rows = [(*key, revenue) for sale in sales.to_pylist() for key, revenue in table.Map("", sale)]
    return batches.from_rows(rows, batches.REVENUES)


def _query(job: str, way: str, path: str) -> Any:
    match job, way:
        case "etl", _:
            return _map_lines(path, batches.map_etl, batches.ROWS, way)
        case "sessions", "expressions":
            events = daft.read_json(path).select(
                col("user")["id"].alias("user"),
                col("time").cast(DataType.timestamp("us")),
                col("action"),
                col("item")["cents"].alias("cents"),
            )
            return _reduce(events, "threads")
        case "sessions", _:
            return _reduce(_map_lines(path, batches.map_sessions, batches.EVENTS, way), way)
        case "table", "expressions":
            revenues = daft.read_parquet(path).select(
                col("store"),
                col("day").year().cast(DataType.int64()).alias("year"),
                (col("price") * col("quantity")).alias("revenue"),
            )
        case _:
            sales = daft.read_parquet(path)
            sale = daft.functions.to_struct(*sales.columns)
            revenues = sales.select(_function(_map_sales, batches.REVENUES, way)(sale))
    return revenues.groupby("store", "year").sum("revenue")


def run(job: str, way: str, path: Path, output: Path) -> None:
    _query(job, way, str(path)).write_parquet(str(output))


if __name__ == "__main__":
    offline.serve(run)
