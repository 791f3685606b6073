"""The jobs on PySpark: on RDDs, by `mapInArrow`, and with column expressions in place of Map."""

import json
import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as f
from pyspark.sql.pandas.types import from_arrow_schema

from benchmarks.jobs import etl, sessions, table
from benchmarks.records import batches
from benchmarks.spark import spark_context

_EVENT_FIELDS = (
    "user struct<id: string>, time timestamp_ntz, action string, item struct<cents: long>"
)


def _types(schema: pa.Schema) -> Any:
    return from_arrow_schema(schema, prefer_timestamp_ntz=True)


def _map_lines(
    spark: Any, path: str, function: Callable[[list[str]], pa.RecordBatch], schema: pa.Schema
) -> Any:
    return spark.read.text(path).mapInArrow(
        lambda chunks: (function(chunk["value"].to_pylist()) for chunk in chunks), _types(schema)
    )


def _reduce(events: Any) -> Any:
    lists = events.groupBy("user").agg(*map(f.collect_list, ("time", "action", "cents")))
    return lists.mapInArrow(
        lambda chunks: (batches.reduce_lists(chunk.columns) for chunk in chunks),
        _types(batches.USERS),
    )


def _sessions_on_rdd(spark: Any, path: str) -> Any:
    lines = spark.sparkContext.textFile(path, spark.sparkContext.defaultParallelism)
    groups = lines.flatMap(lambda line: sessions.Map("", json.loads(line))).groupByKey()
    users = groups.map(lambda group: {"user": group[0], **sessions.Reduce(*group)})
    return spark.createDataFrame(users, _types(batches.USERS), verifySchema=False)


def _etl_on_rdd(spark: Any, path: str) -> Any:
    lines = spark.sparkContext.textFile(path, spark.sparkContext.defaultParallelism)
    rows = lines.flatMap(lambda line: [row for _, row in etl.Map("", json.loads(line))])
    return spark.createDataFrame(rows, _types(batches.ROWS), verifySchema=False)


def _table_on_rdd(spark: Any, path: str) -> Any:
    pairs = spark.read.parquet(path).rdd.flatMap(lambda sale: table.Map("", sale))
    rows = pairs.reduceByKey(operator.add).map(lambda pair: (*pair[0], pair[1]))
    return spark.createDataFrame(rows, _types(batches.REVENUES), verifySchema=False)


def _partial_sums(chunks: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    yield batches.sum_revenues(table.Map, chain.from_iterable(c.to_pylist() for c in chunks))


def _total(revenues: Any) -> Any:
    return revenues.groupBy("store", "year").agg(f.sum("revenue").alias("revenue"))


def _query(spark: Any, job: str, way: str, path: str) -> Any:
    match job, way:
        case "etl", "mapInArrow":
            return _map_lines(spark, path, batches.map_etl, batches.ROWS)
        case "etl", "RDD":
            return _etl_on_rdd(spark, path)
        case "sessions", "mapInArrow":
            return _reduce(_map_lines(spark, path, batches.map_sessions, batches.EVENTS))
        case "sessions", "RDD":
            return _sessions_on_rdd(spark, path)
        case "sessions", "expressions":
            events = spark.read.json(path, _EVENT_FIELDS)
            return _reduce(events.selectExpr("user.id AS user", "time", "action", "item.cents"))
        case "table", "mapInArrow":
            sales = spark.read.parquet(path)
            return _total(sales.mapInArrow(_partial_sums, _types(batches.REVENUES)))
        case "table", "RDD":
            return _table_on_rdd(spark, path)
        case "table", "expressions":
            columns = ("store", "bigint(year(day)) AS year", "price * quantity AS revenue")
            return _total(spark.read.parquet(path).selectExpr(*columns))
    raise ValueError(f"no way to run {job} is called {way}")


@contextmanager
def started(cores: int) -> Iterator[Callable[[str, str, Path, Path], None]]:
    """Yield a function of the job, the way to run it, the input and the output."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    with spark_context(cores) as context:
        spark = SparkSession(context)
        spark.conf.set("spark.sql.shuffle.partitions", cores)

        def run(job: str, way: str, path: Path, output: Path) -> None:
            _query(spark, job, way, str(path)).write.parquet(str(output))

        yield run
