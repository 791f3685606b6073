"""The least-recently-used cache on disk that every other cache of ours is built on."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from fcntl import LOCK_SH, flock
from pathlib import Path

from cartwheel.common.sizes import cache_bytes
from cartwheel.common.storage.local_files import is_locked, locked, private_folder, scratch_folder
from cartwheel.model.limits import LIMITS

_DRAFTS = "drafts"


class DiskCache:
    """A folder of entries, capped in bytes and in number. Several processes may share it.

    Each entry is a subfolder, whose mtime says when it was last used. An entry is never evicted
    while it is pinned, or within `grace_s` of its last use.
    """

    def __init__(self, folder: Path, grace_s: float = 0) -> None:
        self._folder = private_folder(folder)
        self._grace_s = grace_s
        self._cap_bytes = cache_bytes()

    def drafts(self) -> AbstractContextManager[Path]:
        """Give a scratch folder, from which a finished file can be moved into an entry."""
        return scratch_folder(self._folder / _DRAFTS)

    def trim(self) -> None:
        """Evict unfinished entries, and then the least recently used until the rest fit."""
        with ExitStack() as after_unlocking, self._locked():
            if evicted := list(self._evictable()):
                # Deleting a venv is slow, so under the lock it is only moved away.
                trash = after_unlocking.enter_context(self.drafts())
                for entry in evicted:
                    entry.rename(trash / entry.name)

    def _put(self, draft: Path, file: Path) -> None:
        """Move a draft to `file`, a path inside an entry."""
        with self._locked():
            private_folder(file.parent)
            draft.replace(file)
            _mark_used(file.parent)

    def _touch(self, files: Iterable[Path]) -> bool:
        """Mark the entries of these files as used now, and return whether all the files exist."""
        found_all = True
        with self._locked():
            for file in files:
                if file.exists():
                    _mark_used(file.parent)
                else:
                    found_all = False
        return found_all

    @contextmanager
    def _pinned(self, name: str) -> Iterator[Path]:
        """Keep an entry from being evicted, and give its folder, which is made if need be."""
        with ExitStack() as pin:
            with self._locked():
                entry = private_folder(self._folder / name)
                descriptor = os.open(entry, os.O_RDONLY)
                pin.callback(os.close, descriptor)
                flock(descriptor, LOCK_SH)
            yield entry

    def _size_of(self, entry: Path) -> int:
        """Return an entry's size in bytes. OSError or ValueError means that it is unfinished."""
        return sum(file.stat().st_size for file in entry.iterdir())

    def _evictable(self) -> Iterator[Path]:
        used_at = {e: e.stat().st_mtime for e in self._folder.iterdir() if e.name != _DRAFTS}
        room = self._cap_bytes
        for rank, entry in enumerate(sorted(used_at, key=used_at.__getitem__, reverse=True)):
            try:
                room -= self._size_of(entry)
                fits = room >= 0 and rank < LIMITS.cache_entries
            except (OSError, ValueError):
                fits = False
            is_recent = time.time() - used_at[entry] < self._grace_s
            if not (fits or is_recent or is_locked(entry, even_shared=True)):
                yield entry

    def _locked(self) -> AbstractContextManager[None]:
        # The user may delete a cache at any time, so its folder is made again.
        return locked(private_folder(self._folder))


def _mark_used(entry: Path) -> None:
    # The file system's own clock is too coarse to order uses that are a millisecond apart.
    now = time.time()
    os.utime(entry, (now, now))
