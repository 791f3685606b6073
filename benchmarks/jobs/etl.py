from collections.abc import Iterator
from datetime import datetime
from typing import Any

from cartwheel import JsonLines

Input = JsonLines()


def Map(source: str, event: dict[str, Any]) -> Iterator[tuple[tuple[()], dict[str, Any]]]:
    user, item = event["user"], event["item"]
    row = {
        "id": event["id"],
        "time": datetime.fromisoformat(event["time"]),
        "user": user["id"],
        "country": user["country"].upper(),
        "action": event["action"],
        "sku": item["sku"],
        "total": item["cents"] * item["count"] / 100,
    }
    yield (), row


Reduce = None
