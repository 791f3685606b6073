"""Dask bag, mrjob and DuckDB, for orientation: one run each, in a process that may be cut off."""

import functools
import multiprocessing
import operator
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Any

import dask.bag
import dask.config
import duckdb

import cartwheel
from benchmarks import cartwheels
from benchmarks.outputs import rows_in, summarise
from benchmarks.timing import timed
from benchmarks.workloads import MAIN_NAMES, Workload, workload
from tools import ROOT

PATIENCE_S = 60

_LINES = "read_csv($inputs, header=false, delim=chr(1), quote='', columns={line: 'VARCHAR'})"
_SQL = {
    "words": f"SELECT word, count(*) FROM (SELECT unnest(string_split(line, ' ')) AS word "
    f"FROM {_LINES}) WHERE word <> '' GROUP BY word",
    "sort": f"SELECT line[:10] AS key, line[11:] FROM {_LINES} ORDER BY key",
}

Contender = Callable[[Workload, Path, int], None]


def _dask(job: Workload, output: Path, cores: int) -> None:
    function = job.map
    reduce = job.reduce
    size = sum(path.stat().st_size for path in job.inputs)

    def row(pair: tuple[Any, Any]) -> str:
        key = "\t".join(pair[0]) if isinstance(pair[0], tuple) else pair[0]
        return f"{key}\t{pair[1]}"

    lines = dask.bag.read_text(list(map(str, job.inputs)), blocksize=size // (2 * cores))
    pairs = lines.map(lambda line: function("", line.removesuffix("\n"))).flatten()
    if reduce is None:
        results = pairs.foldby(0, lambda total, pair: total + pair[1], 0, operator.add, 0)
    else:
        groups = pairs.groupby(operator.itemgetter(0))
        results = groups.starmap(lambda key, group: (key, reduce(key, [v for _, v in group])))
    with dask.config.set(num_workers=cores):
        results.map(row).to_textfiles(f"{output}/part-*", last_endline=True)


def _mrjob(job: Workload, output: Path, cores: int) -> None:
    options = [
        "-q",
        "-r",
        "local",
        "--no-bootstrap-mrjob",
        f"--num-cores={cores}",
        "-o",
        str(output),
    ]
    subprocess.run(
        [sys.executable, ROOT / "benchmarks" / "mrjob_job.py", *options, *job.inputs],
        env=os.environ | {"JOB": job.name, "PYTHONPATH": str(ROOT)},
        check=True,
    )


def _duckdb(job: Workload, output: Path, cores: int) -> None:
    output.mkdir()
    rows = duckdb.sql(_SQL[job.name], params={"inputs": list(map(str, job.inputs))})
    assert rows is not None
    rows.write_csv(str(output / "part-0"), sep="\t", header=False, quotechar="")


def _run_alone(
    contender: Contender, name: str, output: Path, cores: int, seconds: "Synchronized[float]"
) -> None:
    os.setsid()
    os.environ["TMPDIR"] = str(output.parent)
    job = workload(name)
    started = time.perf_counter()
    contender(job, output, cores)
    seconds.value = time.perf_counter() - started


def _figure(contender: Contender, name: str, cores: int, folder: Path, expected: object) -> str:
    folder.mkdir()
    spawning = multiprocessing.get_context("spawn")
    output = folder / "output"
    seconds = spawning.Value("d", 0)
    child = spawning.Process(target=_run_alone, args=(contender, name, output, cores, seconds))
    child.start()
    child.join(PATIENCE_S)
    if (status := child.exitcode) is None and child.pid is not None:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    elif status or summarise(rows_in(output, escaped=False)) != expected:
        raise AssertionError(f"{contender.__name__} failed at {name}, or gave other rows")
    shutil.rmtree(folder, ignore_errors=True)
    return f"over {PATIENCE_S} s" if status is None else f"{seconds.value:.2f} s"


def compare(cores: int, scratch: Path) -> list[str]:
    print("| Job | Cartwheel | DuckDB | Dask bag | mrjob |\n|---|---|---|---|---|", flush=True)
    for job in map(workload, MAIN_NAMES):
        with cartwheel.Client("local") as client:
            run = functools.partial(cartwheels.run, client, job.plugin, job.inputs)
            ours = [timed(run, scratch / "output") for _ in range(2)][-1]
        expected = summarise(rows_in(scratch / "output", escaped=True))
        # A bag cannot be sorted.
        able = [_duckdb if job.name in _SQL else None, None if job.is_sort else _dask, _mrjob]
        metrics = (
            _figure(c, job.name, cores, scratch / "peer", expected) if c else "" for c in able
        )
        print(f"| {job.name} | {ours:.2f} s | {' | '.join(metrics)} |", flush=True)
    return []
