"""Whether this machine has a job's local inputs, and reading those that are at URLs."""

import functools
import os
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cartwheel.common.storage import object_store
from cartwheel.model.execution.failures import Crash, JobError, TaskFailureError
from cartwheel.model.job.inputs import (
    Block,
    InputFile,
    LocalFiles,
    changed_at_ns,
    is_web,
    version_of,
)

# A disk whose times are all multiples of this, as on FAT, Lustre or sshfs, has a coarse clock.
_COARSE_NS = 10**7
_COARSEST_TICK_S = 2
# File systems that give a file the same inode on every machine, and that no machine has to itself
_SHARED_DISKS = ("lustre", "gpfs", "beegfs", "ceph", "panfs", "wekafs", "nfs", "nfs4")


def has_coarse_clock(version: str) -> bool:
    """Whether a local file could have been changed twice and kept this version."""
    return changed_at_ns(version) % _COARSE_NS == 0


def wait_until_changes_show(versions: Iterable[str]) -> None:
    """Wait until any further change to these files would give them other versions."""
    now = time.time()
    ages_s = (now - changed_at_ns(one) / 1e9 for one in versions if one and has_coarse_clock(one))
    if (youngest_s := min(ages_s, default=_COARSEST_TICK_S)) < _COARSEST_TICK_S:
        time.sleep(_COARSEST_TICK_S - max(youngest_s, 0))


@functools.cache
def this_machine() -> str:
    """Return an id of the running kernel, which containers share."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def not_visible_among(files: LocalFiles) -> tuple[int, ...]:
    """Return the indexes of the files that this process cannot prove to be the client's own."""
    is_same_machine = files.machine == this_machine()
    is_shared: dict[int, bool] = {}

    def is_same_disk(path: str, status: os.stat_result, device: int) -> bool:
        if is_same_machine:
            return status.st_dev == device
        # Each machine numbers a network disk its own way. There, the nanoseconds are the proof.
        # Whole seconds are none, since like machines may each make such a file in one second.
        if status.st_ctime_ns % 10**9:
            return True
        if status.st_dev not in is_shared:
            is_shared[status.st_dev] = _file_system_of(path) in _SHARED_DISKS
        return is_shared[status.st_dev]

    def is_seen(path: str, version: str, device: int) -> bool:
        try:
            status = os.stat(path)
        except OSError:
            return False
        is_alike = version_of(status) == version and os.access(path, os.R_OK)
        return is_alike and is_same_disk(path, status, device)

    found = map(is_seen, files.paths, files.versions, files.devices)
    return tuple(number for number, seen in enumerate(found) if not seen)


def copies_among(files: LocalFiles) -> tuple[int, ...]:
    """Return the indexes of the copies of streams, which go when their client does."""
    return tuple(number for number, version in enumerate(files.versions) if not version)


def _file_system_of(path: str) -> str:
    import psutil

    # Of two mounts at one place, the later hides the earlier.
    kinds = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = Path(path).resolve()
    return next((kinds[str(way)] for way in (real, *real.parents) if str(way) in kinds), "")


def read_block(file: InputFile, number: int) -> bytes:
    start, end = Block(file.path, number).span(file.size)
    with _reading(file):
        if is_web(file.path):
            from cartwheel.common.storage import http

            return http.read(file.path, start, end, file.version)
        try:
            return object_store.read(file.path, start, end)
        except OSError:
            check_unchanged(file)
            raise


def check_unchanged(file: InputFile) -> None:
    """Fail if an object has changed. On the web, each range was checked as it came."""
    with _reading(file):
        if not is_web(file.path) and object_store.stat(file.path) != (file.size, file.version):
            raise FileNotFoundError(file.path)


@contextmanager
def _reading(file: InputFile) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TaskFailureError(JobError(file.changed)) from None
    except OSError as error:
        raise TaskFailureError(
            Crash(
                f"its worker cannot read {file.source} ({object_store.reason(error)}). "
                "Workers read URLs themselves, with the credentials that they were started with"
            )
        ) from None
