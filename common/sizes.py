"""Sizes, as users write them."""

import os
import re

from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, GiB, KiB, MiB

_UNITS = {"": 1, "k": KiB, "m": MiB, "g": GiB}


def parse_size(text: str) -> int | None:
    parts = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]?)(?:i?b)?", text.strip().lower())
    return int(float(parts[1]) * _UNITS[parts[2]]) if parts else None


def cache_bytes() -> int:
    """The cap on each cache of wheels or venvs."""
    if not (text := os.environ.get("CARTWHEEL_CACHE_SIZE")):
        return LIMITS.default_cache_bytes
    if (size := parse_size(text)) is None:
        raise InvalidRequest(f"CARTWHEEL_CACHE_SIZE must be a size such as 20G, not {text!r}")
    return size


def task_memory(given: str | None) -> int | None:
    if not (text := given or os.environ.get("CARTWHEEL_TASK_MEMORY")):
        return None
    if not (size := parse_size(text)):
        raise InvalidRequest(f"a task's memory must be a size such as 4G, not {text!r}")
    return size
