"""Each visitor's sessions in a web log in Common Log Format, by a secondary sort on time."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Annotated


def Map(source: str, line: str) -> Iterator[tuple[str, datetime]]:
    if line.strip():
        stamp = line.partition("[")[2].partition("]")[0]
        yield line.split()[0], datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z")


SortValues = True


def Reduce(
    visitor: str,
    times: Sequence[datetime],
    *,
    gap: Annotated[int, "Minutes of silence that end a session"] = 30,
) -> Iterator[tuple[str, tuple[datetime, datetime, int]]]:
    start, last, hits = times[0], times[0], 0
    for time in times:
        if time - last > timedelta(minutes=gap):
            yield visitor, (start, last, hits)
            start, hits = time, 0
        last, hits = time, hits + 1
    yield visitor, (start, last, hits)


Columns = ["visitor", "start", "end", "hits"]
