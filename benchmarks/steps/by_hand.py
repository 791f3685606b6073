"""The jobs on a forked pool, which hands out one line, key or batch at a time."""

import functools
import gzip
import io
import multiprocessing
import os
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.jobs import slow_keys, slow_lines
from plugins import embeddings

# What Cartwheel sets for its tasks, and the model and the tokenizer read
ONE_THREAD = {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}

_Pool = multiprocessing.get_context("fork").Pool


def _lines(path: Path) -> list[str]:
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode().splitlines()


def _write(pairs: list[tuple[int, int]], output: Path) -> None:
    output.mkdir()
    (output / "part-0").write_text("".join(f"{key}\t{value}\n" for key, value in pairs))


def map_slow_lines(path: Path, cores: int, output: Path) -> None:
    with _Pool(cores) as pool:
        results = pool.map(functools.partial(slow_lines.Map, ""), _lines(path), chunksize=1)
    _write([pair for pairs in results for pair in pairs], output)


def reduce_slow_keys(path: Path, cores: int, output: Path) -> None:
    groups = defaultdict(list)
    for line in _lines(path):
        for key, value in slow_keys.Map("", line):
            groups[key].append(value)
    with _Pool(cores) as pool:
        results = pool.starmap(slow_keys.Reduce, groups.items(), chunksize=1)
    _write(list(zip(groups, results, strict=True)), output)


@functools.cache
def _loaded(model: Path) -> embeddings.Map:
    os.environ.update(ONE_THREAD)
    with redirect_stdout(io.StringIO()):
        return embeddings.Map(model=model)


def _embed_batch(model: Path, lines: list[str]) -> pa.RecordBatch:
    columns = {"text": lines, "vector": list(_loaded(model).embed(lines))}
    return pa.record_batch(columns)


def embed(path: Path, model: Path, cores: int, output: Path) -> None:
    lines, size = _lines(path), embeddings.BATCH
    batches = [lines[start : start + size] for start in range(0, len(lines), size)]
    pa.array([0])  # The first conversion imports pandas, which each child would otherwise do.
    with _Pool(cores) as pool:
        results = pool.map(functools.partial(_embed_batch, model), batches, chunksize=1)
    output.mkdir()
    pq.write_table(pa.Table.from_batches(results), output / "part-0.parquet")
