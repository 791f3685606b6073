"""What a word tells of a file: its share of the file, times log(files / files with it)."""

import math
from collections.abc import Iterator, Sequence

from cartwheel import Data, Files, Sum


def words(file: str, line: str) -> Iterator[tuple[tuple[str, str], int]]:
    for word in line.lower().split():
        yield (word, file), 1


def Flow(documents: Files) -> Data:
    counts = documents.read().map(words).reduce(Sum)
    lengths = dict(counts.map(lambda key, times: [(key[1], times)]).reduce(Sum).collect())

    def weigh(
        word: str, found: Sequence[tuple[str, int]]
    ) -> Iterator[tuple[tuple[str, str], float]]:
        rarity = math.log(len(lengths) / len(found))
        for file, times in found:
            yield (word, file), times / lengths[file] * rarity

    return counts.map(lambda key, times: [(key[0], (key[1], times))]).reduce(weigh)
