"""Cartwheel's own files: its home, private folders, and scratch that goes with its owner."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock
from pathlib import Path

from cartwheel.model.job.inputs import version_of


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def is_locked(path: Path, *, even_shared: bool = False) -> bool:
    """Whether a live process holds the file or folder. Unlike a process id, this is never stale.

    With `even_shared`, callers must take turns, or each would see the other's probe.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        flock(descriptor, (LOCK_EX if even_shared else LOCK_SH) | LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A new folder, removed on exit. Those that killed processes left are removed on entry."""
    owner = os.getpid()
    with locked(private_folder(parent)):
        abandoned = [other for other in parent.iterdir() if not is_locked(other)]
        path = Path(tempfile.mkdtemp(prefix="", dir=parent))
        descriptor = os.open(path, os.O_RDONLY)
        flock(descriptor, LOCK_EX)
    try:
        for other in abandoned:
            remove_folder(other)
        yield path
    finally:
        if os.getpid() == owner:  # and not a forked child, whose parent still needs it
            remove_folder(path)
        os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        flock(descriptor, LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def stamp_of(path: Path) -> str:
    """Return the `version_of` a file that may be missing."""
    try:
        return version_of(path.stat())
    except OSError:
        return "missing"


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_whole(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Write an owner-only file that appears complete or not at all."""
    descriptor, draft = tempfile.mkstemp(prefix=".", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_folder(folder: Path | str) -> None:
    """As much of it as can be removed."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder):
        for parent, _, _ in os.walk(folder):
            with suppress(OSError):
                os.chmod(parent, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
