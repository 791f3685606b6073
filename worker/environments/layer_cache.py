"""A cache of installed folders, which hands out only those that nobody has changed.

An entry holds the installed folder and a record, which is written last: the folder's size, a
fingerprint of its files' times, and the job that last took it. Whoever uses the folder holds a
shared lock on the record, and a locked one is neither rebuilt nor given to another job.
"""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fcntl import LOCK_SH, flock
from pathlib import Path

from cartwheel.common.storage.disk_cache import DiskCache
from cartwheel.common.storage.local_files import is_locked, locked, remove_folder

# Fills a folder in place, because a venv holds absolute paths and so cannot be moved.
BuildLayer = Callable[[Path], None]


@dataclass(frozen=True)
class Layer:
    """An installed folder. A rebuilt one has another `fingerprint`, even with the same content."""

    folder: Path
    fingerprint: str


class LayerCache(DiskCache):
    entry_name = r"[a-z]+-\d+\.\d+-[0-9a-f]{24}-\d+"  # KIND-PYTHON-KEY-COPY

    @contextmanager
    def use(self, name: str, build: BuildLayer, job: str = "") -> Iterator[Layer]:
        # A job may write in its layers, so jobs that run at once each have their own copy.
        for copy in itertools.count():
            with self._pinned(f"{name}-{copy}") as entry, ExitStack() as holding:
                if layer := self._claim(entry, build, job, holding):
                    yield layer
                    return

    def _claim(self, entry: Path, build: BuildLayer, job: str, holding: ExitStack) -> Layer | None:
        """Lock the entry for this job, and build it if need be. Return None if another has it."""
        folder = entry / "files"
        record_path = entry / "record"
        with locked(entry / "lock"):
            record_path.touch()
            record = holding.enter_context(record_path.open("r+"))
            measured, _, holder = record.read().partition("\n")
            is_held = is_locked(record_path, even_shared=True)
            if is_held and holder != job:
                return None
            size, fingerprint = _measure(folder)
            needs_build = measured != f"{size} {fingerprint}"
            if needs_build:
                if is_held:
                    return None
                record.truncate(0)
                remove_folder(folder)
                build(folder)
                size, fingerprint = _measure(folder)
            # In place, since ext4 takes a file that was emptied to the disk as it is closed.
            record.seek(0)
            record.write(f"{size} {fingerprint}\n{job}")
            record.truncate()
            flock(record, LOCK_SH)
        self._touch([record_path])
        if needs_build:
            self.trim()
        return Layer(folder, fingerprint)

    def _size_of(self, entry: Path) -> int:
        # The record is empty if the install was killed.
        return int((entry / "record").read_text().partition(" ")[0])


def _measure(folder: Path) -> tuple[int, str]:
    """Return the folder's size, and a fingerprint of its files' ctimes, which any edit changes."""
    size = 0
    fingerprint = hashlib.sha256()
    pending = [str(folder)]
    while pending:
        try:
            with os.scandir(pending.pop()) as listing:
                for entry in sorted(listing, key=lambda entry: entry.name):
                    status = entry.stat(follow_symlinks=False)
                    size += status.st_size
                    fingerprint.update(
                        b"%a %d %d" % (entry.name, status.st_size, status.st_ctime_ns)
                    )
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except OSError:
            return size, "unreadable"
    return size, fingerprint.hexdigest()
