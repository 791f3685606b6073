"""The embeddings example against a pool, Ray Data and Daft."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

import cartwheel
from benchmarks import cartwheels, offline
from benchmarks.records import on_daft
from benchmarks.speed import BY_HAND, LOCAL
from benchmarks.steps import by_hand, workloads
from benchmarks.timing import Work, print_table, take_turns
from plugins import embeddings

RAY_DATA = "Ray Data"
DAFT = f"Daft {on_daft.VERSION}"
LEAST_SPEED_OF_POOL = 0.9

# A line's last digits depend on the batch that it is in.
_TOLERANCE = 1e-5
# Ray is never quite idle.
_SETTLING_S = 3


@contextmanager
def _ray_data() -> Iterator[Callable[..., None]]:
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": home, "RAY_AUTH_MODE": "disabled"}
        with offline.started("benchmarks.steps.ray_job", settings | by_hand.ONE_THREAD) as run:
            yield run


def _pinned_plugin(scratch: Path) -> Path:
    """Copy the example, with its dependencies at the versions that the other contenders have."""
    source = Path(embeddings.__file__).read_text()
    pinned = re.sub(r'"(\w+)>=[\d.]+"', lambda found: f'"{found[1]}=={version(found[1])}"', source)
    (plugin := scratch / "embeddings.py").write_text(pinned)
    return plugin


def _vectors(name: str, output: Path, lines: list[str]) -> NDArray[np.float32]:
    """Return the vectors in the order of their lines' text, since the peers keep no order."""
    table = pq.read_table(output)
    texts = table["text"].to_pylist()
    if sorted(texts) != sorted(lines):
        raise AssertionError(f"{name} did not write a row for each line")
    # Ray Data writes a type of its own, which holds a list.
    lists = table["vector"].combine_chunks()
    numbers: NDArray[np.float32] = getattr(lists, "storage", lists).flatten().to_numpy()
    if numbers.dtype != np.float32:
        raise AssertionError(f"{name} wrote {numbers.dtype}")
    return numbers.reshape(len(texts), -1)[np.argsort(texts)]


def _check_loads(summary: cartwheel.Summary, cores: int) -> None:
    log = Path(str(summary.log)).read_text()
    processes = re.findall(r"loading the model in process (\d+)", log)
    if not 0 < len(processes) == len(set(processes)) <= cores:
        raise AssertionError(f"on {cores} slots, these processes loaded the model: {processes}")


def against_peers(
    client: cartwheel.Client, rounds: int, cores: int, scratch: Path, *, with_peers: bool
) -> Iterator[str]:
    path, model, output = workloads.sentences(), workloads.model(), scratch / "output"
    lines = path.read_text().splitlines()
    plugin, params = _pinned_plugin(scratch), {"model": model}
    summaries: list[cartwheel.Summary] = []
    found: dict[str, NDArray[np.float32]] = {}

    def ours(output: Path) -> None:
        summaries.append(
            cartwheels.run(client, plugin, [path], output, params=params, format="parquet")
        )

    def inspect(name: str) -> None:
        found[name] = _vectors(name, output, lines)
        if not np.allclose(found[name], found[LOCAL], rtol=0, atol=_TOLERANCE):
            raise AssertionError(f"{name} and {LOCAL} wrote different vectors")

    with ExitStack() as stack:
        others: dict[str, Callable[..., None]] = {BY_HAND: by_hand.embed}
        if with_peers:
            others[RAY_DATA] = stack.enter_context(_ray_data())
            daft = on_daft.started("benchmarks.steps.daft_job", **by_hand.ONE_THREAD)
            others[DAFT] = stack.enter_context(daft)
        contenders: dict[str, Work] = {LOCAL: ours}
        contenders |= {name: partial(run, path, model, cores) for name, run in others.items()}
        seconds = take_turns(contenders, rounds, output, inspect, _SETTLING_S)
    for summary in summaries:
        _check_loads(summary, cores)

    speed = seconds[BY_HAND] / seconds[LOCAL]
    print_table(
        ["Job", *seconds, f"{BY_HAND} / {LOCAL}"],
        [["embeddings", *seconds.values(), f"{speed:.2f}x"]],
    )
    if speed < LEAST_SPEED_OF_POOL:
        yield f"embeddings: under {LEAST_SPEED_OF_POOL}x the speed of the pool"
    for peer in (RAY_DATA, DAFT) if with_peers else ():
        if seconds[peer] <= seconds[LOCAL]:
            yield f"embeddings: no faster than {peer}"
