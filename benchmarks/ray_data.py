"""The jobs on Ray Data, with a hand-written combiner for each batch. It writes Parquet."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import ray.data

from benchmarks.workloads import Workload

_BLOCKS = 8


def run(job: Workload, output: Path) -> None:
    function = job.map
    is_sort = job.is_sort
    has_tuples = job.name == "pairs"

    def map_batch(batch: pa.Table) -> pa.Table:
        lines = batch["text"].to_pylist()
        if is_sort:
            keys, values = zip(
                *(pair for line in lines for pair in function("", line)), strict=True
            )
            return pa.table({"key": keys, "value": values})
        sums: defaultdict[Any, int] = defaultdict(int)
        for line in lines:
            for key, value in function("", line):
                sums[key] += value
        texts = list(map("\t".join, sums) if has_tuples else sums)
        return pa.table({"key": texts, "value": list(sums.values())})

    ray.data.DataContext.get_current().enable_progress_bars = False
    lines = ray.data.read_text(list(map(str, job.inputs)), override_num_blocks=_BLOCKS)
    pairs = lines.map_batches(map_batch, batch_format="pyarrow", batch_size=None)
    results = pairs.sort("key") if is_sort else pairs.groupby("key").sum("value")
    results.write_parquet(str(output))


def rows_in(output: Path) -> Iterator[bytes]:
    for part in sorted(output.iterdir()):
        keys, values = (column.to_pylist() for column in pq.read_table(part).columns)
        yield from (f"{key}\t{value}\n".encode() for key, value in zip(keys, values, strict=True))
