"""Whether this machine has a job's local inputs, and reading those that are at URLs."""

import functools
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cartwheel.common.storage import object_store
from cartwheel.model.execution.failures import Crash, JobError, TaskFailureError
from cartwheel.model.job.inputs import Block, InputFile, LocalFiles, is_web, version_of


@functools.cache
def this_machine() -> str:
    """Return an id of the running kernel, which containers share."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return socket.gethostname()


def not_visible_among(files: LocalFiles) -> tuple[int, ...]:
    """Return the indexes of the files that this process cannot prove to be the client's own."""
    is_same_machine = files.machine == this_machine()

    def is_seen(path: str, version: str, device: int) -> bool:
        try:
            status = os.stat(path)
        except OSError:
            return False
        # Each machine numbers a network disk its own way. There, the nanoseconds are the proof.
        is_same_disk = status.st_dev == device if is_same_machine else status.st_ctime_ns % 10**9
        return bool(is_same_disk) and version_of(status) == version and os.access(path, os.R_OK)

    found = map(is_seen, files.paths, files.versions, files.devices)
    return tuple(number for number, seen in enumerate(found) if not seen)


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
