"""Seals the copies of side files, as model/job/side_files.py describes."""

import os
from pathlib import Path

from cartwheel.model.job.side_files import seal_time


def seal(path: Path | str, digest: str = "0", *, is_executable: bool) -> None:
    os.chmod(path, 0o555 if is_executable else 0o444)
    os.utime(path, (seal_time(digest),) * 2)


def is_sealed(path: Path, digest: str) -> bool:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return False
    return status.st_mtime == seal_time(digest) and not status.st_mode & 0o222
