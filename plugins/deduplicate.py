# /// script
# dependencies = ["numpy>=2"]
# ///
"""Drop each document that is nearly the same as one with a lower id, by MinHash.

A document is a line of JSON, with a unique "id" and a "text".
"""

from collections.abc import Iterator, Sequence
from hashlib import shake_128
from itertools import combinations
from typing import Annotated

import numpy as np

from cartwheel import Data, Files, JsonLines

# Texts of similarity s share a band with a chance of 1 - (1 - s**ROWS)**BANDS.
# That is 87% at 0.5, and over 99.9% from 0.7.
BANDS, ROWS = 32, 4
Id = int | str


def shingles(text: str) -> set[str]:
    """Return every run of three words. A shorter text is one shingle."""
    words = text.lower().split()
    return {" ".join(words[start : start + 3]) for start in range(max(len(words) - 2, 1))}


def similarity(first: str, second: str) -> float:
    ours, theirs = shingles(first), shingles(second)
    return len(ours & theirs) / len(ours | theirs)


def bands(id: Id, text: str) -> Iterator[tuple[tuple[int, bytes], Id]]:
    # One long digest of a shingle serves as many hashes of four bytes.
    digests = b"".join(shake_128(s.encode()).digest(4 * BANDS * ROWS) for s in shingles(text))
    signature = np.frombuffer(digests, "<u4").reshape(-1, BANDS, ROWS).min(axis=0)
    for number, band in enumerate(signature):
        yield (number, band.tobytes()), id


def candidates(band: tuple[int, bytes], ids: Sequence[Id]) -> Iterator[tuple[Id, Id]]:
    yield from combinations(sorted(ids), 2)


def send_text(id: Id, texts: Sequence[str], higher_ids: Sequence[Id]) -> Iterator[tuple[Id, str]]:
    for higher in dict.fromkeys(higher_ids):  # a pair may share several bands
        yield higher, texts[0]


def Flow(
    documents: Files, *, threshold: Annotated[float, "The Jaccard similarity of a copy"] = 0.8
) -> Data:
    def keep_if_new(id: Id, texts: Sequence[str], rivals: Sequence[str]) -> str | None:
        is_copy = any(similarity(texts[0], rival) >= threshold for rival in rivals)
        return None if is_copy else texts[0]

    texts = documents.read(JsonLines()).map(lambda _, row: [(row["id"], row["text"])])
    rivals = texts.join(texts.map(bands).reduce(candidates), reduce=send_text)
    return texts.join(rivals, reduce=keep_if_new).columns("id", "text")
