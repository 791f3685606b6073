"""Words sizes, counts and times for people, and prints users' text safely."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_is_quiet = ContextVar("is quiet", default=False)


def size(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} B"


def short(count: int) -> str:
    """Word a count briefly, as in "1.5k"."""
    return size(count).replace(" ", "").removesuffix("B")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest:02} s"
    return f"{minutes // 60} h {minutes % 60:02} min"


def time_left(seconds: float | None) -> str:
    """Word an estimate, no more exactly than it deserves."""
    if seconds is None or seconds < 1:
        return ""
    for unit, scale in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * scale:
            return f"about {seconds / scale:,.0f} {unit} left"
    return f"about {seconds:.0f} s left"


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(at))


def printable(text: str) -> str:
    """Escape control characters, so that a user's names and keys cannot drive the terminal."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@contextmanager
def quiet_if(is_quiet: bool) -> Iterator[None]:
    token = _is_quiet.set(is_quiet)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def say_progress(line: str) -> None:
    if not _is_quiet.get():
        say(line)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
