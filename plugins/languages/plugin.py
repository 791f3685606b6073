"""How many lines are in each language: a model loaded once per process, and scored in batches."""

import functools
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cartwheel import Sum

BUCKETS = 4096


def features(texts: list[str]) -> NDArray[np.float32]:
    """Count, for each text, how often each hashed run of three letters occurs in it."""
    counts = np.zeros((len(texts), BUCKETS), np.float32)
    for row, text in zip(counts, texts, strict=True):
        padded = f" {text.lower()} "
        for start in range(len(padded) - 2):
            row[zlib.crc32(padded[start : start + 3].encode()) % BUCKETS] += 1
    return counts


@functools.cache
def load_model() -> tuple[list[str], NDArray[np.float32]]:
    """Naive Bayes, from the samples that ship in this folder."""
    print("loading the model")
    samples = sorted(Path(__file__).with_name("samples").glob("*.txt"))
    smoothed = features([path.read_text(encoding="utf-8") for path in samples]) + 0.1
    return [path.stem for path in samples], np.log(smoothed / smoothed.sum(axis=1, keepdims=True))


class Map:
    def __init__(self, *, batch_size: int = 256) -> None:
        self.batch_size = batch_size
        self.batch: list[str] = []

    def __call__(self, source: str, line: str) -> Iterator[tuple[str, int]]:
        if line.strip():
            self.batch.append(line)
        if len(self.batch) >= self.batch_size:
            yield from self.close()

    def close(self) -> Iterator[tuple[str, int]]:
        languages, weights = load_model()
        for best in (features(self.batch) @ weights.T).argmax(axis=1):
            yield languages[best], 1
        self.batch = []


Reduce = Sum
