"""The least-recently-used cache on disk that every other cache of ours is built on."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from fcntl import LOCK_SH, flock
from pathlib import Path
from typing import NamedTuple

from cartwheel.common.sizes import cache_bytes
from cartwheel.common.storage.local_files import is_locked, locked, private_folder, scratch_folder
from cartwheel.model.limits import LIMITS

_DRAFTS = "drafts"
_HELD = "held-entries"


class Cap(NamedTuple):
    """How many bytes the entries of one kind may take together."""

    kind: str
    size: int


class DiskCache:
    """A folder of entries, capped in bytes and in number. Several processes may share it.

    Each entry is a subfolder, whose mtime says when it was last used. An entry is never evicted
    while it is pinned or held, or within `grace_s` of its last use.
    """

    def __init__(self, folder: Path, grace_s: float = 0) -> None:
        self._folder = private_folder(folder)
        self._grace_s = grace_s
        self._cap = Cap("entries", cache_bytes())

    def drafts(self) -> AbstractContextManager[Path]:
        """Give a scratch folder, from which a finished file can be moved into an entry."""
        return scratch_folder(self._folder / _DRAFTS)

    def trim(self, emptied: Cap | None = None) -> None:
        """Evict unfinished entries, and then the least recently used until the rest fit.

        Under the `emptied` cap, only the entries that are in use stay.
        """
        with ExitStack() as after_unlocking, self._locked():
            if evicted := list(self._evictable(emptied)):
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

    def _touch(self, files: Iterable[Path], for_s: float = 0) -> bool:
        """Mark the entries of these files as used now, and return whether all the files exist."""
        found_all = True
        with self._locked():
            for file in files:
                if file.exists():
                    _mark_used(file.parent, for_s)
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

    @contextmanager
    def _holding(self, names: Iterable[str]) -> Iterator[None]:
        """Keep entries from being evicted. Unlike pins, any number take one file descriptor."""
        with self.drafts() as drafts:
            with self._locked():
                (drafts / _HELD).write_text(" ".join(names))
            yield

    def _held(self) -> set[str]:
        held = set()
        for path in self._folder.glob(f"{_DRAFTS}/*/{_HELD}"):
            with suppress(FileNotFoundError):
                held |= set(path.read_text().split() if is_locked(path.parent) else ())
        return held

    def _cap_of(self, entry: Path) -> Cap:
        return self._cap

    def _size_of(self, entry: Path) -> int:
        """Return an entry's size in bytes. OSError or ValueError means that it is unfinished."""
        return sum(file.stat().st_size for file in entry.iterdir())

    def _evictable(self, emptied: Cap | None) -> Iterator[Path]:
        used_at = {e: e.stat().st_mtime for e in self._folder.iterdir() if e.name != _DRAFTS}
        held = self._held()
        taken = Counter[Cap]()
        for rank, entry in enumerate(sorted(used_at, key=used_at.__getitem__, reverse=True)):
            try:
                cap = self._cap_of(entry)
                taken[cap] += self._size_of(entry)
                fits = cap != emptied and taken[cap] <= cap.size and rank < LIMITS.cache_entries
            except (OSError, ValueError):
                fits = False
            is_in_use = entry.name in held or time.time() - used_at[entry] < self._grace_s
            if not (fits or is_in_use or is_locked(entry, even_shared=True)):
                yield entry

    def _locked(self) -> AbstractContextManager[None]:
        # The user may delete a cache at any time, so its folder is made again.
        return locked(private_folder(self._folder))


def _mark_used(entry: Path, for_s: float = 0) -> None:
    # The file system's own clock is too coarse to order uses that are a millisecond apart.
    until = max(time.time() + for_s, entry.stat().st_mtime)
    os.utime(entry, (until, until))
