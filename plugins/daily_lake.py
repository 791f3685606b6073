"""Web logs in Common Log Format to two tables by day: every request, and each page's totals."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Annotated, Any

from cartwheel import Aggregate, Count, CountDistinct, Data, Files, Quantile, Sum

LINE = re.compile(r'(\S+) \S+ \S+ \[(.+?)\] "(?:[A-Z]+ ([^\s?]+))?.*?" (\d{3}) (\d+|-)')
TOTALS = Aggregate(
    requests=Count,
    visitors=("visitor", CountDistinct),
    bytes=("size", Sum),
    p95_bytes=("size", Quantile(0.95)),
)
PAGES = {
    "day": date,
    "page": str | None,
    "requests": int,
    "visitors": int,
    "bytes": int | None,
    "p95_bytes": float | None,
}


@dataclass
class Request:
    day: date
    time: datetime
    visitor: str
    page: str | None
    status: int
    size: int | None


def parse(source: str, line: str) -> Iterator[tuple[tuple[()], Request]]:
    if not line.strip():
        return
    if not (found := LINE.match(line)):
        raise ValueError("the line is not in Common Log Format")
    visitor, stamp, page, status, size = found.groups()
    time = datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S %z").astimezone(UTC)
    yield (
        (),
        Request(time.date(), time, visitor, page, int(status), None if size == "-" else int(size)),
    )


def by_page(_: object, request: Request) -> Iterator[tuple[Any, Request]]:
    yield (request.day, request.page), request


def Flow(
    logs: Files,
    *,
    since: Annotated[date, "The first day, in UTC, that the logs have whole"] = date.min,
) -> dict[str, Data]:
    # Both tables use these, so they are a stage of their own, which another `since` can reuse.
    requests = logs.read().map(parse)
    pages = requests.map(by_page).reduce(TOTALS)
    return {
        "requests": requests.filter(lambda _, request: request.day >= since).columns(Request),
        "pages": pages.filter(lambda key, _: key[0] >= since).columns(PAGES),
    }
