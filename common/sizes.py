"""Reads the sizes that a machine's owner sets, by a flag or an environment variable."""

import os

from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.sizes import parse_size


def cache_bytes() -> int:
    """Return the cap on each cache of wheels or venvs."""
    if not (text := os.environ.get("CARTWHEEL_CACHE_SIZE")):
        return LIMITS.default_cache_bytes
    if (size := parse_size(text)) is None:
        raise InvalidRequest(f"CARTWHEEL_CACHE_SIZE must be a size such as 20G, not {text!r}")
    return size


def task_memory(given: str | None) -> int | None:
    """Return the most memory that one task may use, or None for the default."""
    if not (text := given or os.environ.get("CARTWHEEL_TASK_MEMORY")):
        return None
    if not (size := parse_size(text)):
        name = "--task-memory" if given else "CARTWHEEL_TASK_MEMORY"
        raise InvalidRequest(f"{name} must be a size such as 4G, not {text!r}")
    return size
