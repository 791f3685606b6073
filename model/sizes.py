"""Reads sizes as users write them, such as 256M."""

import re

from cartwheel.model.limits import GiB, KiB, MiB

_UNITS = {"": 1, "k": KiB, "m": MiB, "g": GiB}


def parse_size(text: str) -> int | None:
    """Return the size in bytes, or None if `text` is not a size."""
    parts = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]?)(?:i?b)?", text.strip().lower())
    return int(float(parts[1]) * _UNITS[parts[2]]) if parts else None
