from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from cartwheel import JsonLines

Input = JsonLines()
Columns = ["user"]

# The time, the action and the price in cents
Event = tuple[datetime, str, int]
LONGEST_PAUSE = timedelta(minutes=30)


def Map(source: str, event: dict[str, Any]) -> Iterator[tuple[str, Event]]:
    time = datetime.fromisoformat(event["time"])
    yield event["user"]["id"], (time, event["action"], event["item"]["cents"])


def Reduce(user: str, unsorted: Iterable[Event]) -> dict[str, Any]:
    events = sorted(unsorted)
    return {
        "first_seen": events[0][0],
        "sessions": 1 + sum(b[0] - a[0] > LONGEST_PAUSE for a, b in pairwise(events)),
        "events": len(events),
        "spent": sum(cents for _, action, cents in events if action == "purchase"),
    }
