"""The embeddings on Daft: a `daft.cls` with a batch method, in a process for each core."""

from pathlib import Path
from typing import Any

import daft
import pyarrow as pa
from daft import DataType, col

from benchmarks import offline
from plugins import embeddings


def embed(path: Path, model: Path, cores: int, output: Path) -> None:
    class Embedder:
        def __init__(self) -> None:
            self.model = embeddings.Map(model=model)

        def vectors(self, lines: Any) -> pa.Array:
            return pa.array(list(self.model.embed(lines.to_pylist())))

        vectors = daft.method.batch(
            vectors, return_dtype=DataType.list(DataType.float32()), batch_size=embeddings.BATCH
        )

    embedder = daft.cls(Embedder, use_process=True, max_concurrency=cores)()
    lines = daft.read_text(str(path))
    lines.with_column("vector", embedder.vectors(col("text"))).write_parquet(str(output))


if __name__ == "__main__":
    offline.serve(embed)
