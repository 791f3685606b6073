from collections.abc import Iterator
from datetime import datetime
from typing import Any

from cartwheel import JsonLines

Input = JsonLines()


def Map(source: str, event: dict[str, Any]) -> Iterator[tuple[tuple[()], dict[str, Any]]]:
    time = datetime.fromisoformat(event["time"])
    row = {
        "id": event["id"],
        "day": time.date(),
        "time": time,
        "user": event["user"],
        "action": event["action"],
        "total": event["cents"] / 100,
    }
    yield (), row


Reduce = None
