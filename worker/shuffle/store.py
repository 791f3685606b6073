"""The runs and parts on a worker's disk, by job. They outlive its master, and the worker itself."""

import os
import re
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cartwheel.common.storage.local_files import private_folder
from cartwheel.model.limits import LIMITS, GiB

# Marks the folder of a job that has failed, and may be resumed
_SET_ASIDE = ".set-aside"
_LEAST_FREE_BYTES = 2 * GiB


class ShuffleStore:
    """Several workers may share the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = private_folder(folder)

    def path_of(self, job: str, attempt: str) -> Path:
        return self._folder / _checked(job) / _checked(attempt)

    def jobs(self) -> tuple[str, ...]:
        return tuple(os.listdir(private_folder(self._folder)))

    def names(self, job: str) -> set[str]:
        with suppress(FileNotFoundError):
            return set(os.listdir(self._folder / _checked(job)))
        return set()

    def disk_usage(self) -> tuple[int, int, int]:
        """Its size, and what is used and free."""
        return shutil.disk_usage(private_folder(self._folder))

    def take_up(self, job: str) -> tuple[str, ...]:
        (self._folder / _checked(job) / _SET_ASIDE).unlink(missing_ok=True)
        return tuple(self.names(job))

    def set_aside(self, job: str) -> None:
        with suppress(OSError):
            if os.listdir(folder := self._folder / _checked(job)):
                (folder / _SET_ASIDE).touch()
            else:
                folder.rmdir()

    def delete(self, job: str, attempts: Sequence[str] = ()) -> None:
        for attempt in attempts:
            self.path_of(job, attempt).unlink(missing_ok=True)
        if not attempts:
            shutil.rmtree(self._folder / _checked(job), ignore_errors=True)

    def expire(self, under_way: Collection[str]) -> None:
        for job in self.jobs():
            with suppress(OSError):
                if job in under_way:
                    os.utime(self._folder / job)
                elif time.time() - (self._folder / job).stat().st_mtime > LIMITS.resumable_s:
                    shutil.rmtree(self._folder / job)
        self.make_room()

    def make_room(self) -> None:
        """Jobs that run come before those that might be resumed."""
        for mark in sorted(self._folder.glob(f"*/{_SET_ASIDE}")):
            if self.disk_usage()[2] < _LEAST_FREE_BYTES:
                shutil.rmtree(mark.parent, ignore_errors=True)


def _checked(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"{name!r} is not the name of a job or an attempt")
    return name
