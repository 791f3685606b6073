"""Runs the chosen jobs on one warm cluster."""

from collections.abc import Sequence
from pathlib import Path

import cartwheel
from benchmarks.steps import inference, waiting
from benchmarks.steps.workloads import SLOW_NAMES


def compare(
    jobs: Sequence[str], rounds: int, cores: int, scratch: Path, *, with_peers: bool
) -> list[str]:
    """Print the tables, and return the targets that were missed."""
    missed: list[str] = []
    with cartwheel.Client("local") as client:
        if slow := [job for job in jobs if job in SLOW_NAMES]:
            missed += waiting.against_pool(client, slow, rounds, cores, scratch)
        if "async" in jobs:
            missed += waiting.against_ideal(client, rounds, cores, scratch)
        if "embeddings" in jobs:
            missed += inference.against_peers(client, rounds, cores, scratch, with_peers=with_peers)
    return missed
