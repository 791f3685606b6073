"""A capped cache of wheels, each under its SHA-256. Client, master and worker each have one."""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cartwheel.common.sizes import cache_bytes
from cartwheel.common.storage.local_files import (
    digest_of,
    locked,
    private_folder,
    scratch_folder,
    stamp_of,
)
from cartwheel.model.job.environment import Wheel
from cartwheel.model.limits import LIMITS


class WheelCache:
    """Several processes may share the folder.

    A wheel counts as in use for a while after it was last asked for, which covers the time from
    one step of a submission to the next. Whoever needs it for longer asks again.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._cap_bytes = private_folder(folder), cache_bytes()
        self._verified: dict[Wheel, str] = {}

    def path(self, wheel: Wheel) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}/\w[\w.+!-]*\.whl", f"{wheel.digest}/{wheel.filename}"):
            raise ValueError(f"{wheel.filename!r} with digest {wheel.digest!r} names no wheel")
        return self._folder / wheel.digest / wheel.filename

    def keep(self, wheels: Iterable[Wheel]) -> bool:
        """Mark them as used now, and say whether all are here."""
        found = True
        with locked(private_folder(self._folder)):
            for path in map(self.path, wheels):
                if path.exists():
                    os.utime(path.parent)
                else:
                    found = False
        return found

    def has_intact(self, wheel: Wheel) -> bool:
        """A copy that was damaged on disk is removed, so that it is fetched again."""
        if not self.keep([wheel]):
            return False
        path = self.path(wheel)
        if self._verified.get(wheel) != (stamp := stamp_of(path)):
            if digest_of(path) != wheel.digest:
                path.unlink(missing_ok=True)
                return False
            self._verified[wheel] = stamp
        return True

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """A folder for wheels that are still being written."""
        with scratch_folder(self._folder / "drafts") as folder:
            yield folder

    def add(self, draft: Path) -> Wheel:
        """Move a finished wheel from `drafts` onto the shelf."""
        wheel = Wheel(draft.name, digest_of(draft))
        with locked(private_folder(self._folder)):
            os.utime(private_folder(self.path(wheel).parent))
            draft.replace(self.path(wheel))
        return wheel

    def trim(self) -> None:
        with locked(private_folder(self._folder)):
            entries = [entry for entry in self._folder.iterdir() if entry.name != "drafts"]
            room = self._cap_bytes
            newest_first = sorted(((e.stat().st_mtime, e) for e in entries), reverse=True)
            for rank, (used_at, entry) in enumerate(newest_first):
                with suppress(FileNotFoundError):
                    room -= sum(path.stat().st_size for path in entry.iterdir())
                is_over = room < 0 or rank >= LIMITS.cache_entries
                if is_over and time.time() - used_at > LIMITS.wheel_in_use_s:
                    shutil.rmtree(entry, ignore_errors=True)
