"""The lines that match a regular expression, in input order."""

import re
from collections.abc import Iterator
from typing import Annotated


class Map:
    def __init__(self, *, pattern: Annotated[str, "What to look for"], ignore_case: bool = False):
        self.search = re.compile(pattern, re.IGNORECASE if ignore_case else 0).search

    def __call__(self, source: str, line: str) -> Iterator[tuple[str, str]]:
        if self.search(line):
            yield source, line


Reduce = None
Columns = ["file", "line"]
