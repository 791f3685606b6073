"""Remembers the outcome of slow work, for as long as what it depended on stays the same."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from cartwheel.common.storage.local_files import private_folder, stamp_of, write_whole
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model import wire
from cartwheel.model.job.environment import Wheel
from cartwheel.model.limits import LIMITS


@wire.message
class CachedBuild:
    """Wheels on the shelf, local projects still to be built, and stamps of watched files."""

    wheels: tuple[Wheel, ...]
    projects: tuple[str, ...]
    watched: dict[str, str]
    may_have_moved: bool = False  # as a git branch may, so it is not remembered


def stamps(paths: Iterable[Path]) -> dict[str, str]:
    return {str(path): stamp_of(path) for path in paths}


class BuildCache:
    def __init__(self, folder: Path, wheel_cache: WheelCache) -> None:
        self._folder, self.wheel_cache = private_folder(folder), wheel_cache

    def recall(self, key: object, work: Callable[[], CachedBuild]) -> CachedBuild:
        entry = self._folder / hashlib.sha256(ascii(key).encode()).hexdigest()
        with suppress(OSError, wire.BadMessage):
            known = wire.decode(entry.read_bytes(), CachedBuild)
            if stamps(map(Path, known.watched)) == known.watched and self.wheel_cache.keep(
                known.wheels
            ):
                entry.touch()
                return known
        if (outcome := work()).may_have_moved:
            return outcome
        write_whole(entry, wire.encode(outcome))
        with suppress(FileNotFoundError):
            by_age = sorted(self._folder.iterdir(), key=lambda path: path.stat().st_mtime)
            for old in by_age[: -LIMITS.cache_entries]:
                old.unlink()
        return outcome
