"""Names the wheel that carries a job's side files, and its members."""

import os
import re
from urllib.parse import quote, unquote

from cartwheel.model.job.request import SIDE_FILES

SIDE_FILES_WHEEL = f"{SIDE_FILES}-0-py3-none-any.whl"

_UNPORTABLE = re.compile(r"[%\\\x00-\x1f\udc80-\udcff]")


def member_for(path: str) -> str:
    """Return the path's name in the wheel. What a wheel cannot hold is quoted as in a URL."""
    return _UNPORTABLE.sub(lambda found: quote(os.fsencode(found[0])), path)


def path_of(member: str) -> str:
    return unquote(member, errors="surrogateescape")
