"""Removes folders that hold side files, or a task's copies of them, which are read-only."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def remove_folder(folder: Path | str) -> None:
    """As much of it as can be removed."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder):
        for parent, _, _ in os.walk(folder):
            with suppress(OSError):
                os.chmod(parent, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
