# /// script
# dependencies = ["numpy>=2", "onnxruntime>=1.20", "pyarrow>=21", "tokenizers>=1"]
# ///
"""A vector for each line, from a sentence model in ONNX. Lines that mean the same lie close.

To try it:

    pip install huggingface_hub
    hf download Xenova/all-MiniLM-L6-v2 tokenizer.json onnx/model.onnx --local-dir minilm
    cartwheel run plugins/embeddings.py lines.txt -p model=minilm -o vectors.parquet
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

# onnxruntime reports its usage, unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer

from cartwheel import step

BATCH = 32
Columns = {"text": str, "vector": pa.list_(pa.float32())}


@step(batch=BATCH)
class Map:
    def __init__(self, *, model: Annotated[Path, "Has tokenizer.json and onnx/model.onnx"]) -> None:
        print(f"loading the model in process {os.getpid()}")
        self.tokenizer = Tokenizer.from_file(model / "tokenizer.json").compile()
        # Cartwheel sets this variable to the step's `cpus`. onnxruntime would take every core.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
        self.session = onnxruntime.InferenceSession(model / "onnx" / "model.onnx", options)

    def __call__(
        self, sources: list[str], lines: list[str]
    ) -> Iterator[tuple[str, NDArray[np.float32]]]:
        return zip(lines, self.embed(lines), strict=True)

    def embed(self, lines: list[str]) -> NDArray[np.float32]:
        """Add up the vectors of each line's tokens, and scale the sum to a length of 1."""
        encoded = self.tokenizer.encode_batch(lines, padding=Padding())  # to the longest line
        ids = np.array([line.ids for line in encoded])
        mask = np.array([line.attention_mask for line in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        [tokens] = self.session.run(["last_hidden_state"], inputs)
        vectors: NDArray[np.float32] = tokens.sum(axis=1, where=mask[:, :, None] == 1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


Reduce = None
