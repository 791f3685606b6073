"""The jobs' inputs and the model, which are fetched or made once and kept."""

import gzip
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.workloads import DATA, kept, workload

SLOW_NAMES = ("slow-lines", "slow-gzip", "slow-keys")
NAMES = (*SLOW_NAMES, "async", "embeddings")
SLOW_MS = [10] * 200 + [150] * 40
ASYNC_MS = [50] * 10_000
SENTENCES = 3500

# Most of the dictionary's lines are short, or have markup.
_PROSE = re.compile(rb"[A-Za-z ,.;]{40,}")


def waits_file(path: Path, milliseconds: Sequence[int]) -> Path:
    text = "".join(f"{number}\t{wait}\n" for number, wait in enumerate(milliseconds)).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def _prose() -> Iterator[bytes]:
    with workload("index").inputs[0].open("rb") as file:
        yield from (line + b"\n" for line in map(bytes.strip, file) if _PROSE.fullmatch(line))


def sentences() -> Path:
    return kept(f"prose-{SENTENCES}.txt", lambda: itertools.islice(_prose(), SENTENCES))


def model() -> Path:
    if not (folder := DATA / "all-MiniLM-L6-v2").exists():
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # which it reads on import
        from huggingface_hub import hf_hub_download

        draft = DATA / "model.part"
        for name in ("tokenizer.json", "onnx/model.onnx"):
            hf_hub_download(f"Xenova/{folder.name}", name, local_dir=draft)
        draft.rename(folder)
    return folder
