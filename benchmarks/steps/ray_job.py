"""The embeddings on Ray Data: `map_batches` with a class, on a pool of actors."""

import logging
import math
from pathlib import Path
from typing import Any

import ray
import ray.data

from benchmarks import offline
from cartwheel.common.process import usable_cores
from plugins import embeddings

_BATCHES_PER_BLOCK = 4


def embed(path: Path, model: Path, cores: int, output: Path) -> None:
    class Embedder:
        def __init__(self) -> None:
            self.model = embeddings.Map(model=model)

        def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
            return batch | {"vector": self.model.embed(batch["text"].tolist())}

    # A small file is read as one block, which would keep only one actor busy.
    blocks = math.ceil(path.read_bytes().count(b"\n") / (_BATCHES_PER_BLOCK * embeddings.BATCH))
    lines = ray.data.read_text(str(path)).repartition(blocks)
    lines.map_batches(
        Embedder,
        batch_size=embeddings.BATCH,
        compute=ray.data.ActorPoolStrategy(size=cores),
        num_cpus=1,
    ).write_parquet(str(output))


def main() -> None:
    # The actors reserve a CPU for each core, so reading and writing need one more.
    cpus = usable_cores() + 1
    ray.init(num_cpus=cpus, include_dashboard=False, log_to_driver=False, logging_level="ERROR")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    offline.serve(embed)


if __name__ == "__main__":
    main()
