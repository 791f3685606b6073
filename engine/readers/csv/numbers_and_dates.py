"""Numbers and dates, as people and spreadsheets write them."""

import functools
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time

_GROUPING = " '\u2019\xa0\u202f"
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{_GROUPING}{other}]\d{{2,3}})*[{_GROUPING}{other}]\d{{3}})"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?|(?i:[-+]?(?:inf|infinity|nan))"
    )
    for mark, other in (".,", ",.")
}
_ISO = re.compile(r"[\dW-]{8,10}([T ]\d\d:?\d\d(:?\d\d([.,]\d+)?)?(Z|[-+][\d:]+)?)?")
_WITH_TIME = re.compile(r"(.*?\d)(?:T|,? +(?:at )?)(\d{1,2}:\d\d.*)")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4})")
_SHORT_YEAR = re.compile(r"\w+[-/. ]+\w+[-/., ]+\d\d")
_NOISE = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b|(?<=sep)t\b")
_CLEAR_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_TIMES = ("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H:%M:%S%z", "%H:%M:%S.%f")

MARKS = (".", ",")
ORDERS = ("%d/%m/%Y", "%m/%d/%Y")


def plain_number(text: str, mark: str) -> str | None:
    """Return the number as Python writes it, if it is one with this decimal mark."""
    text = text.replace("\u2212", "-")
    if len(text) > 1000 or not _NUMBERS[mark].fullmatch(text):
        return None
    return re.sub(f"[{_GROUPING}{'.,'.replace(mark, '')}]", "", text).replace(",", ".")


@functools.lru_cache(maxsize=8192)
def moment(text: str, order: str) -> datetime | None:
    """Parse a date and its time. `order` matters only if it begins with two small numbers."""
    with suppress(ValueError):
        if _ISO.fullmatch(text):  # fromisoformat would take 17.06 for 17:00:00.06
            return datetime.fromisoformat(text)
    if len(text) > 100:
        return None
    found = _WITH_TIME.fullmatch(text)
    day_text, time_text = found.groups() if found else (text, "")
    day, clock = _day(day_text, order), time_of_day(time_text) if time_text else time()
    return None if day is None or clock is None else datetime.combine(day, clock)


def may_show_order(text: str) -> bool:
    """Whether it begins with a day over 12. This is a quick test, which most dates fail."""
    found = _DAY_AND_MONTH.match(text)
    return found is not None and max(int(found[1]), int(found[2])) > 12


def lacks_century(text: str) -> bool:
    found = _WITH_TIME.fullmatch(text[:100])
    return _SHORT_YEAR.fullmatch(found[1] if found else text[:100]) is not None


@functools.lru_cache(maxsize=8192)
def _day(text: str, order: str) -> date | None:
    if found := _DAY_AND_MONTH.fullmatch(text):
        return _parsed("/".join(found.groups()), [order])
    return _parsed(" ".join(re.findall(r"\w+", _NOISE.sub("", text))), _CLEAR_DATES)


def time_of_day(text: str) -> time | None:
    text = re.sub(r"(UTC|GMT)$", "Z", "".join(text.split()))
    with suppress(ValueError):
        if _ISO.fullmatch(f"20000101T{text}"):
            return time.fromisoformat(text)
    found = _parsed(text, _TIMES)
    return found.timetz() if found else None


def _parsed(text: str, formats: Iterable[str]) -> datetime | None:
    for format in formats:
        with suppress(ValueError):
            return datetime.strptime(text, format)
    return None
