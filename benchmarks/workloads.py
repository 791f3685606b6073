"""The jobs, and their inputs, which are made once and kept."""

import base64
import gzip
import importlib
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cartwheel import Sum
from tools import DEV, debian

DATA = DEV / "bench"
SORT_LINES = 3_000_000


@dataclass(frozen=True)
class Workload:
    """A benchmark job. `reduce` is None for a sum. Peers must sort only if it `is_sort`."""

    name: str
    inputs: list[Path]
    plugin: Path
    map: Callable[[str, str], Iterable[tuple[Any, Any]]]
    reduce: Callable[[Any, Any], Any] | None

    @property
    def is_sort(self) -> bool:
        return self.name == "sort"


def kept(name: str, chunks: Callable[[], Iterable[bytes]]) -> Path:
    path = DATA / name
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".part").open("wb") as file:
            file.writelines(chunks())
        path.with_suffix(".part").replace(path)
    return path


def _dictionary() -> Iterator[bytes]:
    archive = DATA / "gcide.dict.dz"
    if not archive.exists():
        debian.extract("dict-gcide", "usr/share/dictd/gcide.dict.dz", archive)
    # A few of its bytes are not UTF-8.
    yield gzip.decompress(archive.read_bytes()).decode(errors="replace").encode()


def _first_lines(path: Path, count: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from itertools.islice(file, count)


def _random_lines(count: int) -> Iterator[bytes]:
    chance = random.Random(count)
    batch = 10_000
    for _ in range(count // batch):
        text = base64.b64encode(chance.randbytes(75 * batch))
        yield b"".join(text[at : at + 99] + b"\n" for at in range(0, len(text), 100))


def lines_to_sort(count: int) -> Path:
    return kept(f"random-{count}.txt", lambda: _random_lines(count))


def _inputs(name: str) -> list[Path]:
    if name == "sort":
        return [lines_to_sort(SORT_LINES)]
    if name == "pairs":
        return [kept("head.txt", lambda: _first_lines(_inputs("index")[0], 400_000))]
    return [kept(f"text-{copy}.txt", _dictionary) for copy in range(1 if name == "index" else 3)]


MAIN_NAMES = ("words", "pairs", "index", "sort")
NAMES = (*MAIN_NAMES, "plain")


def workload(name: str) -> Workload:
    module = importlib.import_module(f"benchmarks.jobs.{name}")
    reduce = None if module.Reduce is Sum or name == "plain" else module.Reduce
    return Workload(name, _inputs(name), Path(str(module.__file__)), module.Map, reduce)
