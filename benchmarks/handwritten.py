"""What a careful programmer would write for one machine, and the floor under every contender.

A forked pool with garbage collection off, dicts, pickled partitions and sorted output. All stays in
memory, and nothing is checksummed, synced or even freed. Keys are partitioned by hash. The sort
goes by range, on plain lists: like Spark's, it needs no groups and is spared the calls to Reduce.
"""

import gc
import itertools
import multiprocessing
import operator
import pickle
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.workloads import Workload

_CHUNK_BYTES = 1 << 16
_never_freed: list[object] = []


def share_of_lines(paths: list[Path], share: int, shares: int) -> Iterator[tuple[str, list[str]]]:
    """Yield one process's share of each file, a chunk at a time."""
    for path in paths:
        size = path.stat().st_size
        with path.open("rb") as file:
            bounds = []
            for offset in (size * share // shares, size * (share + 1) // shares):
                file.seek(offset)
                bounds.append(offset and offset + len(file.readline()))
            start, end = bounds
            file.seek(start)
            while (left := end - file.tell()) > 0:
                chunk = file.read(min(left, _CHUNK_BYTES))
                chunk += file.readline() if file.tell() < end else b""
                yield str(path), chunk.decode().removesuffix("\n").split("\n")


def _only_map(job: Workload, share: int, shares: int) -> None:
    function = job.map
    consume = deque[Any](maxlen=0).extend
    for source, lines in share_of_lines(job.inputs, share, shares):
        for line in lines:
            consume(function(source, line))


def save_partitions(partitions: list[Any], share: int, folder: Path) -> None:
    _never_freed.append(partitions)
    for number, partition in enumerate(partitions):
        with (folder / f".{share}-{number}").open("wb") as file:
            pickler = pickle.Pickler(file, protocol=5)
            pickler.fast = True  # no memo, which nothing here needs
            pickler.dump(partition)


def load_partitions(number: int, shares: int, folder: Path) -> list[Any]:
    partitions = []
    for share in range(shares):
        with (folder / f".{share}-{number}").open("rb") as file:
            partitions.append(pickle.load(file))
    _never_freed.append(partitions)
    return partitions


def _write(rows: Iterator[str], number: int, folder: Path) -> None:
    with (folder / f"part-{number:05}").open("w", encoding="utf-8") as output:
        while batch := "".join(itertools.islice(rows, 4096)):
            output.write(batch)


def _map_to_groups(job: Workload, share: int, shares: int, folder: Path) -> None:
    function = job.map
    groups: defaultdict[Any, Any] = defaultdict(list if job.reduce else int)
    for source, lines in share_of_lines(job.inputs, share, shares):
        if job.reduce is None:
            for line in lines:
                for key, value in function(source, line):
                    groups[key] += value
        else:
            for line in lines:
                for key, value in function(source, line):
                    groups[key].append(value)
    partitions: list[dict[Any, Any]] = [{} for _ in range(shares)]
    for key, value in groups.items():
        partitions[hash(key) % shares][key] = value
    _never_freed.append(groups)
    save_partitions(partitions, share, folder)


def _reduce_groups(job: Workload, number: int, shares: int, folder: Path) -> None:
    groups, *others = load_partitions(number, shares, folder)
    for other in others:
        for key, value in other.items():
            if (earlier := groups.get(key)) is not None:
                groups[key] = earlier + value
            else:
                groups[key] = value
    keys = sorted(groups)
    reduce = job.reduce
    if reduce:
        rows = (f"{key}\t{reduce(key, groups[key])}\n" for key in keys)
    elif job.name == "pairs":
        rows = (f"{key[0]}\t{key[1]}\t{groups[key]}\n" for key in keys)
    else:
        rows = (f"{key}\t{groups[key]}\n" for key in keys)
    _write(rows, number, folder)


def _map_to_ranges(job: Workload, share: int, shares: int, folder: Path) -> None:
    function = job.map
    cuts = _cuts(job, shares)
    partitions: list[list[Any]] = [[] for _ in range(shares)]
    for source, lines in share_of_lines(job.inputs, share, shares):
        for line in lines:
            for pair in function(source, line):
                partitions[bisect_right(cuts, pair[0])].append(pair)
    save_partitions(partitions, share, folder)


def _sort_range(job: Workload, number: int, shares: int, folder: Path) -> None:
    pairs, *others = load_partitions(number, shares, folder)
    for other in others:
        pairs += other
    pairs.sort(key=operator.itemgetter(0))
    _write((f"{key}\t{value}\n" for key, value in pairs), number, folder)


def _cuts(job: Workload, shares: int) -> list[str]:
    source, lines = next(share_of_lines(job.inputs, 0, 1))
    sample = sorted(key for line in lines for key, _ in job.map(source, line))
    return [sample[len(sample) * number // shares] for number in range(1, shares)]


def run(job: Workload, output: Path, cores: int) -> None:
    output.mkdir()
    phases = (_map_to_ranges, _sort_range) if job.is_sort else (_map_to_groups, _reduce_groups)
    with multiprocessing.get_context("fork").Pool(cores, gc.disable) as pool:
        for phase in phases:
            pool.starmap(phase, [(job, share, cores, output) for share in range(cores)], 1)


def floor(job: Workload, cores: int) -> None:
    with multiprocessing.get_context("fork").Pool(cores, gc.disable) as pool:
        pool.starmap(_only_map, [(job, share, cores) for share in range(cores)], 1)
