"""Finds the dates in a search for jobs. Only the client knows the time zone that they are in."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from cartwheel.model.reporting.queries import Period

# As `text.moment` words it, or the start of that
_DATE = r"(?<!\S)(\d{4})-(\d\d)(?:-(\d\d)(?:\s+(\d\d):(\d\d)(?::(\d\d))?)?)?"


def periods_in(text: str) -> Iterator[Period]:
    zones = "|".join(map(re.escape, {*time.tzname, time.strftime("%Z")}))
    for found in re.finditer(rf"{_DATE}(?:\s+(?:{zones}))?(?!\S)", text, re.IGNORECASE):
        with suppress(ValueError, OverflowError, OSError):  # It is no date, so it is only text.
            start, last = _first_and_last_second([int(part) for part in found.groups() if part])
            # When the clocks go back, an hour comes twice.
            yield Period(found[0], start.timestamp(), last.replace(fold=1).timestamp() + 1)


def _first_and_last_second(parts: list[int]) -> tuple[datetime, datetime]:
    year, month, day, hour, minute, second = [*parts, *(0, 0, 1, 0, 0, 0)[len(parts) :]]
    start = datetime(year, month, day, hour, minute, second)
    if len(parts) == 2:
        end = (start + timedelta(days=31)).replace(day=1)
    else:
        end = start + timedelta(seconds={3: 24 * 3600, 5: 60, 6: 1}[len(parts)])
    return start, end - timedelta(seconds=1)
