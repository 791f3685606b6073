"""Checks that contenders wrote the same rows."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32


class Rows(NamedTuple):
    """Return a summary of the rows that does not depend on their order."""

    number: int
    checksum: int


def rows_in(folder: Path, *, escaped: bool) -> Iterator[bytes]:
    for part in sorted(folder.glob("part-*")):
        with part.open("rb") as file:
            for row in file:
                # Words hold no white space, so a backslash is all that TSV has to escape here.
                yield row.replace(b"\\\\", b"\\") if escaped else row


def summarise(rows: Iterable[bytes], *, sorted_by_first: int = 0) -> Rows:
    number = checksum = 0
    previous = b""
    for row in rows:
        number, checksum = number + 1, checksum + crc32(row)
        if (key := row[:sorted_by_first]) < previous:
            raise AssertionError(f"row {number} is out of order")
        previous = key
    return Rows(number, checksum)
