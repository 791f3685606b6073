"""The jobs on PySpark's RDDs, as its users would write them."""

import operator
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload
from tools import ROOT


@contextmanager
def spark_context(cores: int) -> Iterator[Any]:
    os.environ |= {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": str(ROOT),
    }
    from pyspark import SparkConf, SparkContext

    settings = {
        "spark.driver.memory": "4g",
        "spark.python.worker.memory": "4g",  # so that it never spills
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    with SparkContext(
        f"local[{cores}]", "bench", conf=SparkConf().setAll(settings.items())
    ) as context:
        yield context


def run(context: Any, job: Workload, output: Path) -> None:
    function = job.map
    reduce = job.reduce
    lines = context.textFile(",".join(map(str, job.inputs)), context.defaultParallelism)
    pairs = lines.flatMap(lambda line: function("", line))
    if job.is_sort:
        # Spark sorts without grouping, so it is spared the calls to Reduce.
        results = pairs.sortByKey()
    elif reduce is None:
        results = pairs.reduceByKey(operator.add)
    else:
        results = pairs.groupByKey().map(lambda group: (group[0], reduce(*group)))
    if job.name == "pairs":
        rows = results.map(lambda row: f"{row[0][0]}\t{row[0][1]}\t{row[1]}")
    else:
        rows = results.map(lambda row: f"{row[0]}\t{row[1]}")
    rows.saveAsTextFile(str(output))
