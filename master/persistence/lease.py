"""A master's right to run jobs from a store.

Each job that is under way has a mark there. A cluster's leader owns all of the cluster's marks, and
a `local` master owns those that it keeps locked.
"""

import json
import os
import re
import socket
import time
from contextlib import AbstractContextManager, suppress
from fcntl import LOCK_EX, flock
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from cartwheel.common.home import own_folder
from cartwheel.common.storage.backends import Storage
from cartwheel.common.storage.local_files import is_locked, locked, private_folder, unless_gone
from cartwheel.model.execution.faults import FaultKind
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.journal import Ended
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.report import Status

_EPOCHS_KEPT = 10
# A local mark and its note fit in one disk block, so a full disk cannot refuse the note.
_ADDRESS_BYTES = 128
_NOTED_CHARS = 300


class NotedEnding(NamedTuple):
    status: Status
    error: str | None
    duration: float
    # Only if that says all, since there is no room for a fault's words
    fault: FaultKind | None = None


class Lease(Protocol):
    epoch: int
    # Whether another master takes over its jobs when it goes
    has_successors: bool

    def is_current(self) -> bool: ...

    def mark(self, job: str) -> None:
        """Mark the job as under way. Raises FileExistsError if it is already."""

    def unmark(self, job: str) -> None: ...

    def leave(self, job: str) -> None:
        """Give the job up, but keep its mark for a master that can read it."""

    def note_ending(self, job: str, ended: Ended) -> bool:
        """Note the job's end in its mark, as the store is full. Return whether that worked."""

    def claim_orphans(self) -> list[str]:
        """Take over and return the jobs that another master has left unfinished."""


class ClusterLease:
    has_successors = True

    def __init__(self, storage: Storage) -> None:
        """Claim an epoch. It is at least the time, so workers accept a master with a new store."""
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

    def leave(self, job: str) -> None:
        """Do nothing, since every successor looks at every mark."""

    def note_ending(self, job: str, ended: Ended) -> bool:
        return False

    def claim_orphans(self) -> list[str]:
        return list(self._storage.sizes("active"))

    def _claim(self) -> bool:
        with suppress(FileExistsError):
            self._storage.write(f"epochs/{self.epoch}", os.urandom(8).hex().encode(), replace=False)
            return True
        return False

    def _epochs(self) -> list[int]:
        return sorted(int(name) for name in self._storage.sizes("epochs") if name.isdecimal())


class LocalLease:
    """Each job has a file with its master's address and host, which that master keeps locked."""

    epoch = 1  # its worker never meets another master
    has_successors = False

    def __init__(self, address: str) -> None:
        self._address = address
        self._folder = _local_marks()
        self._held: dict[str, IO[bytes]] = {}

    def is_current(self) -> bool:
        return True

    def mark(self, job: str) -> None:
        with _turn_at_marks():
            self._hold(job, "x+b")

    def unmark(self, job: str) -> None:
        (self._folder / job).unlink(missing_ok=True)
        self.leave(job)

    def leave(self, job: str) -> None:
        self._held.pop(job).close()

    def note_ending(self, job: str, ended: Ended) -> bool:
        report, fault = ended.report, ended.fault
        error = report.error and report.error[:_NOTED_CHARS]
        kind = fault.kind if fault and not fault.said else None
        note = json.dumps(NotedEnding(report.status, error, report.duration, kind)) + "\n"
        with suppress(OSError):
            return os.pwrite(self._held[job].fileno(), note.encode(), _ADDRESS_BYTES) == len(note)
        return False

    def claim_orphans(self) -> list[str]:
        with _turn_at_marks():
            orphans = _unlocked_marks()
            for job in orphans:
                with suppress(OSError):  # on a full disk, it is held without our address
                    self._hold(job, "r+b")
        return [job for job in orphans if job in self._held]

    def _hold(self, job: str, mode: str) -> None:
        self._held[job] = file = (self._folder / job).open(mode, buffering=0)
        owner = f"{self._address} {socket.gethostname()}".encode()[: _ADDRESS_BYTES - 1]
        try:
            if self._address:  # `cartwheel clean` has none, and must work on a full disk
                file.write(owner.ljust(_ADDRESS_BYTES - 1) + b"\n")
        finally:
            flock(file, LOCK_EX)  # On NFS, this also sends what was written to the server.


def noted_ending(job: str) -> NotedEnding | None:
    with unless_gone(), suppress(ValueError, TypeError):
        note = (_local_marks() / job).read_text()[_ADDRESS_BYTES:]
        return NotedEnding(*json.loads(note.partition("\n")[0]))
    return None


def local_masters() -> dict[str, str]:
    """Return the address of each job's `local` master, if that can be reached from this host."""
    addresses = {job: address for job, (address, _) in _owners().items()}
    reachable = set(filter(_is_reachable, set(addresses.values())))
    return {job: address for job, address in addresses.items() if address in reachable}


def abandoned_jobs() -> list[str]:
    """Return the jobs whose `local` master has died, and that no other has ended yet."""
    with _turn_at_marks():
        return _unlocked_marks()


def other_host_of(job: str) -> str | None:
    """Return the host of a job whose `local` master is alive, but cannot be reached from here."""
    address, host = _owners().get(job, ("", ""))
    return None if not address or _is_reachable(address) else host or "another host"


def _owners() -> dict[str, tuple[str, str]]:
    """Return the address and the host of each job's live master."""
    found = {}
    with _turn_at_marks():
        for path in filter(is_locked, _marks()):
            with unless_gone():
                address, _, host = path.read_text()[:_ADDRESS_BYTES].strip().partition(" ")
                found[path.name] = address, host
    return found


def _is_reachable(address: str) -> bool:
    """A Unix socket works on one host only. Trying it is surer than comparing names of hosts."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(LIMITS.connect_s)
        return probe.connect_ex(address.removeprefix("unix:")) == 0


def _turn_at_marks() -> AbstractContextManager[None]:
    """A new mark is not locked yet, so nobody may look at the marks while one is made."""
    return locked(_local_marks().with_suffix(".lock"))


def _unlocked_marks() -> list[str]:
    return [path.name for path in _marks() if not is_locked(path)]


def _marks() -> list[Path]:
    # On NFS, one that was deleted may stay for a while as .nfsXXXX.
    return [path for path in _local_marks().iterdir() if re.fullmatch(JOB_ID, path.name)]


def _local_marks() -> Path:
    return private_folder(own_folder(None, "store") / "local")
