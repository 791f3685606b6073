"""Cartwheel's own files: locks, atomic writes, and scratch folders that go with their owner."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, flock
from pathlib import Path
from typing import BinaryIO

from cartwheel.model.job.inputs import version_of


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def is_locked(path: Path, *, even_shared: bool = False) -> bool:
    """Whether a live process holds the file or folder. Unlike a process id, this is never stale.

    With `even_shared`, callers must take turns, or each would see the other's probe.
    """
    try:
        with _descriptor_of(path) as descriptor:
            flock(descriptor, (LOCK_EX if even_shared else LOCK_SH) | LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new folder, removed on exit. Any that killed processes left are removed first."""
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
    with _descriptor_of(folder) as descriptor:
        flock(descriptor, LOCK_EX)
        yield


@contextmanager
def _descriptor_of(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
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


@contextmanager
def writing_whole(path: Path, *, replace: bool = True, prefix: str = ".") -> Iterator[BinaryIO]:
    """Open an owner-only file that appears complete or not at all.

    Until then, its name begins with `prefix`.
    """
    descriptor, temporary = tempfile.mkstemp(prefix=prefix, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def write_whole(path: Path, data: bytes, *, replace: bool = True) -> None:
    with writing_whole(path, replace=replace) as file:
        file.write(data)


def sync(path: Path) -> None:
    with _descriptor_of(path) as descriptor:
        os.fsync(descriptor)


def remove_folder(folder: Path | str) -> None:
    """Remove as much of a folder as can be removed, even if parts of it are read-only."""
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.isdir(folder):
        for parent, _, _ in os.walk(folder):
            with suppress(OSError):
                os.chmod(parent, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
