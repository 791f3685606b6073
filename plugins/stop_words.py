"""Count words, except those in a side file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cartwheel import Sum


class Map:
    def __init__(self, *, stop: Annotated[Path, "The words to leave out"]) -> None:
        self.stop_words = set(stop.read_text(encoding="utf-8-sig").lower().split())

    def __call__(self, source: str, line: str) -> Iterator[tuple[str, int]]:
        for word in line.lower().split():
            if word not in self.stop_words:
                yield word, 1


Reduce = Sum
