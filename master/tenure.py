"""Which of a store's jobs are a master's own: its cluster's, or one `local` process's."""

import os
import time
from contextlib import suppress
from fcntl import LOCK_EX, flock
from pathlib import Path
from typing import IO, Protocol

from cartwheel.cluster.folders import is_locked, locked, own_folder, private_folder
from cartwheel.cluster.storage import Storage

_EPOCHS_KEPT = 10


class Tenure(Protocol):
    epoch: int
    # Whether another master takes over its jobs when it goes
    has_successors: bool

    def is_current(self) -> bool: ...

    def mark(self, job: str) -> None:
        """Raises FileExistsError if the job is under way."""

    def unmark(self, job: str) -> None: ...

    def claim_orphans(self) -> list[str]:
        """The jobs that a master has left unfinished."""


class ClusterTenure:
    has_successors = True

    def __init__(self, storage: Storage) -> None:
        """The epoch is at least the time, so that workers accept a master whose store is new."""
        self._storage = storage
        earlier = self._epochs()
        self.epoch = max(time.time_ns() // 1_000_000, max(earlier, default=0) + 1)
        while not self._claim():
            self.epoch += 1
        for old in earlier[:-_EPOCHS_KEPT]:
            storage.remove(f"epochs/{old}")

    def is_current(self) -> bool:
        return max(self._epochs(), default=0) <= self.epoch

    def mark(self, job: str) -> None:
        self._storage.write(f"active/{job}", os.urandom(8).hex().encode(), replace=False)

    def unmark(self, job: str) -> None:
        self._storage.remove(f"active/{job}")

    def claim_orphans(self) -> list[str]:
        return list(self._storage.sizes("active"))

    def _claim(self) -> bool:
        with suppress(FileExistsError):
            self._storage.write(f"epochs/{self.epoch}", os.urandom(8).hex().encode(), replace=False)
            return True
        return False

    def _epochs(self) -> list[int]:
        return sorted(int(name) for name in self._storage.sizes("epochs") if name.isdecimal())


class LocalTenure:
    """Each job has a file with its master's address, which that master keeps locked."""

    epoch = 1  # its worker never meets another master
    has_successors = False

    def __init__(self, address: str) -> None:
        self._address, self._folder = address, _local_marks()
        self._held: dict[str, IO[str]] = {}

    def is_current(self) -> bool:
        return True

    def mark(self, job: str) -> None:
        with locked(self._folder):
            self._hold(job, "x")

    def unmark(self, job: str) -> None:
        (self._folder / job).unlink(missing_ok=True)
        self._held.pop(job).close()

    def claim_orphans(self) -> list[str]:
        with locked(self._folder):
            orphans = [p.name for p in self._folder.iterdir() if not is_locked(p) and p.exists()]
            for job in orphans:
                self._hold(job, "w")
        return orphans

    def _hold(self, job: str, mode: str) -> None:
        self._held[job] = file = (self._folder / job).open(mode)
        flock(file, LOCK_EX)
        print(self._address, file=file, flush=True)


def local_masters() -> dict[str, str]:
    """The address of the `local` master of each job that has one."""
    found = {}
    with locked(folder := _local_marks()):
        for path in filter(is_locked, folder.iterdir()):
            with suppress(FileNotFoundError):
                found[path.name] = path.read_text().strip()
    return found


def _local_marks() -> Path:
    return private_folder(own_folder(None, "store") / "local")
