"""Names the pieces in which side files travel, and says how a copy shows that it is unchanged.

A large file is a piece of its own. The small files and the folders go together in a zip, a bundle.

Each copy is sealed: it is read-only, and has an mtime in the past. Any write sets the mtime to now,
so a copy is checked without reading it. A ctime would not do, as each new hard link changes it.
"""

import os
import re
from urllib.parse import quote, unquote

from cartwheel.model.job.request import SIDE_FILES

# The file names of pieces. Hard links share one mode, so an executable file is a piece apart.
PLAIN_FILE = "side-file"
EXECUTABLE_FILE = "side-executable"
BUNDLE = "side-bundle.zip"
PIECE_NAMES = (PLAIN_FILE, EXECUTABLE_FILE, BUNDLE)

# The jobs that 0.1.0 stored have all their side files in this wheel.
SIDE_FILES_WHEEL = f"{SIDE_FILES}-0-py3-none-any.whl"

# Even seconds from the year 2000 on, which every file system can hold
SEAL_TIMES = range(946_684_800, 946_684_800 + 2 * 16**6, 2)

_UNPORTABLE = re.compile(r"[%\\\x00-\x1f\udc80-\udcff]")


def seal_time(digest: str) -> int:
    return SEAL_TIMES[int(digest[:6], 16)]


def member_for(path: str) -> str:
    """Return the path's name in a zip. What a zip cannot hold is quoted as in a URL."""
    return _UNPORTABLE.sub(lambda found: quote(os.fsencode(found[0])), path)


def path_of(member: str) -> str:
    return unquote(member, errors="surrogateescape")
