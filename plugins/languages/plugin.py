"""How many lines are in each language: a model loaded once per process, and scored in batches."""

import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cartwheel import Sum, step

BUCKETS = 4096


def features(texts: list[str]) -> NDArray[np.float32]:
    """Count, for each text, how often each hashed run of three letters occurs in it."""
    counts = np.zeros((len(texts), BUCKETS), np.float32)
    for row, text in zip(counts, texts, strict=True):
        padded = f" {text.lower()} "
        for start in range(len(padded) - 2):
            row[zlib.crc32(padded[start : start + 3].encode()) % BUCKETS] += 1
    return counts


@step(batch=256)
class Map:
    """Naive Bayes, from the samples that ship in this folder."""

    def __init__(self) -> None:
        print("loading the model")
        samples = sorted(Path(__file__).with_name("samples").glob("*.txt"))
        smoothed = features([path.read_text(encoding="utf-8") for path in samples]) + 0.1
        self.languages = [path.stem for path in samples]
        self.weights = np.log(smoothed / smoothed.sum(axis=1, keepdims=True))

    def __call__(self, sources: list[str], lines: list[str]) -> list[tuple[str, int]]:
        scores = features([line for line in lines if line.strip()]) @ self.weights.T
        return [(self.languages[best], 1) for best in scores.argmax(axis=1)]


Reduce = Sum
