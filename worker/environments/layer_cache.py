"""A capped cache of installed folders, which hands out only those that nobody has changed.

Beside each folder is its record, written last: its size, a fingerprint of every file's times, and
the job that last took it. Whoever uses a folder holds a shared lock on the record, so only unlocked
ones are ever removed, or given to another job.
"""

import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fcntl import LOCK_SH, flock
from pathlib import Path

from filelock import FileLock

from cartwheel.common.sizes import cache_bytes
from cartwheel.common.storage.local_files import is_locked, private_folder, remove_folder
from cartwheel.model.limits import LIMITS


@dataclass(frozen=True)
class Layer:
    """A folder that was built again has another `fingerprint`, even with the same content."""

    folder: Path
    fingerprint: str


class Layers:
    """Several workers may share the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._cap_bytes = folder, cache_bytes()

    @contextmanager
    def use(self, name: str, build: Callable[[Path], None], job: str = "") -> Iterator[Layer]:
        """`build` works in place, because a venv holds absolute paths."""
        with ExitStack() as holding:
            # A job may write in its folders, so jobs that run at once each have their own copy.
            for copy in itertools.count():
                folder = self._folder / f"{name}-{copy}"
                if layer := self._claim(folder, build, job, holding):
                    yield layer
                    return

    def _claim(
        self, folder: Path, build: Callable[[Path], None], job: str, holding: ExitStack
    ) -> Layer | None:
        with ExitStack() as stack, self._turn(folder):
            record = stack.enter_context(_record_of(folder).open("a+"))
            record.seek(0)
            measured, _, holder = record.read().partition("\n")
            is_held = is_locked(_record_of(folder), even_shared=True)
            if is_held and holder != job:
                return None
            size, fingerprint = _measure(folder)
            if is_new := measured != f"{size} {fingerprint}":
                if is_held:
                    return None
                record.truncate(0)
                remove_folder(folder)
                build(folder)
                size, fingerprint = _measure(folder)
            record.truncate(0)
            record.write(f"{size} {fingerprint}\n{job}")
            record.flush()
            flock(record, LOCK_SH)
            holding.enter_context(stack.pop_all())
        if is_new:
            self._trim()
        return Layer(folder, fingerprint)

    def _turn(self, folder: Path, timeout: float = -1) -> FileLock:
        """Held to check, build or remove the folder. A fixed set of locks serves all folders."""
        number = hashlib.sha256(folder.name.encode()).hexdigest()[:2]
        return FileLock(private_folder(self._folder / "locks") / number, timeout)

    def _trim(self) -> None:
        used_at = {}
        for record in self._folder.glob("*.record"):
            with suppress(FileNotFoundError):
                used_at[record] = record.stat().st_mtime_ns
        room = self._cap_bytes
        for rank, record in enumerate(sorted(used_at, key=used_at.__getitem__, reverse=True)):
            folder = record.with_suffix("")
            with suppress(FileNotFoundError, TimeoutError):
                size = record.read_text().partition(" ")[0]  # empty, if its install was killed
                room -= int(size or 0)
                if room < 0 or rank >= LIMITS.cache_entries or not size:
                    with self._turn(folder, timeout=0):
                        if not is_locked(record, even_shared=True):
                            remove_folder(folder)
                            record.unlink()


def _record_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.record")


def _measure(folder: Path) -> tuple[int, str]:
    """No edit can leave a file's ctime as it was."""
    size, fingerprint = 0, hashlib.sha256()
    pending = [str(folder)] * folder.is_dir()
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
