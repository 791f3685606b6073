"""A cache of wheels, each under its SHA-256. The client, the master and each worker have one."""

import re
from collections.abc import Iterable
from pathlib import Path

from cartwheel.common.storage.disk_cache import DiskCache
from cartwheel.common.storage.local_files import digest_of, stamp_of
from cartwheel.model.job.environment import Wheel
from cartwheel.model.limits import LIMITS


class WheelCache(DiskCache):
    """Keeps each wheel at DIGEST/FILENAME. A master's store has one, so that layout is fixed.

    A wheel counts as in use for a while after it was last asked for, which covers the time from
    one step of a submission to the next. Whoever needs it for longer asks again.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, grace_s=LIMITS.wheel_in_use_s)
        self._verified_stamps: dict[Wheel, str] = {}

    def path(self, wheel: Wheel) -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}/\w[\w.+!-]*\.whl", f"{wheel.digest}/{wheel.filename}"):
            raise ValueError(f"{wheel.filename!r} with digest {wheel.digest!r} names no wheel")
        return self._folder / wheel.digest / wheel.filename

    def add(self, draft: Path) -> Wheel:
        """Move a finished wheel from `drafts` into the cache."""
        wheel = Wheel(draft.name, digest_of(draft))
        self._put(draft, self.path(wheel))
        return wheel

    def keep(self, wheels: Iterable[Wheel]) -> bool:
        """Mark the wheels as used now, and return whether all are here."""
        return self._touch(map(self.path, wheels))

    def has_intact(self, wheel: Wheel) -> bool:
        """Check the wheel's digest. A damaged copy is removed, so that it is fetched again."""
        if not self.keep([wheel]):
            return False
        path = self.path(wheel)
        stamp = stamp_of(path)
        if self._verified_stamps.get(wheel) != stamp:
            if digest_of(path) != wheel.digest:
                path.unlink(missing_ok=True)
                return False
            self._verified_stamps[wheel] = stamp
        return True
