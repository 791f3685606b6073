"""Keeps a job from writing to its side files, since what it wrote would be lost.

Their mode bits stop everyone but root. An audit hook stops Python's own file functions, for root
too. A read-only mount stops root's subprocesses and C libraries. Where mounts are not allowed, as
in most containers, such writes are found after the task. Jobs share one copy, so such a write fails
the tasks of each job that has it, even of one whose process started later.

The same hook guards the inputs that `Paths` has lent out.
"""

import functools
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cartwheel.engine.errors import PluginError
from cartwheel.model.job.side_files import SEAL_TIMES

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# The audit events that change what a link leads to, and not the link itself
_THROUGH_LINKS = {"open", "os.truncate", "os.chmod", "os.chown", "os.utime"}
# For each audit event that writes, which of its arguments are the paths that it changes
_CHANGED = dict.fromkeys(
    (*_THROUGH_LINKS, "os.mkdir", "os.remove", "os.rmdir", "shutil.rmtree"), (0,)
) | {"os.rename": (0, 1), "os.link": (1,), "os.symlink": (1,)}

_CLONE_NEWNS = 0x20000
_MS_RDONLY = 0x1
_MS_REMOUNT = 0x20
_MS_BIND = 0x1000
_MS_REC = 0x4000
_MS_SLAVE = 0x80000

# What was sealed in each folder at first. None if its mode or its mount stops every write.
_guarded: dict[str, set[tuple[str, int, float]] | None] = {}
# How the name begins of each folder in which `Paths` puts an input
LENT_FOLDER = "lent-input-"
# How many calls have each input file, by its real path
lent_inputs: Counter[str] = Counter()


class InputWritten(PluginError, PermissionError):
    pass


class SideFileWritten(PluginError, PermissionError):
    """It is also an OSError, so that a library that only tries to leave a cache carries on."""

    def __init__(self, path: str, writer: str = "the job") -> None:
        super().__init__(
            f"{writer} wrote to {path}, but what a Path option names is a read-only copy. "
            "Emit what you want to keep, and use `tempfile` for the rest"
        )


@contextmanager
def guarding(side_files: str) -> Iterator[None]:
    """Refuse writes under a folder, which holds a numbered folder for each side file."""
    folder = os.path.realpath(side_files) + os.sep
    _add_audit_hook()
    sealed = (stamp for stamp in _stamps_in(folder) if stamp[2] < SEAL_TIMES.stop)
    _guarded[folder] = set(sealed) if os.access(folder, os.W_OK) else None
    try:
        yield
    finally:
        del _guarded[folder]


def lend_input(path: str) -> Callable[[], None]:
    """Refuse writes to the file, until the function that this returns is called."""
    real_path = os.path.realpath(path)
    _add_audit_hook()
    lent_inputs[real_path] += 1

    def take_back() -> None:
        lent_inputs[real_path] -= 1
        if not lent_inputs[real_path]:
            del lent_inputs[real_path]

    return take_back


def check_side_files() -> None:
    """Raise SideFileWritten if a write has got past the guard."""
    for folder, stamps in _guarded.items():
        if stamps is not None and (changed := stamps ^ set(_stamps_in(folder))):
            path = _as_named(max(changed)[0], folder)  # a new file, rather than its folder
            raise SideFileWritten(path, "the job, or another with the same side file,")


def mount_read_only(folder: str) -> None:
    """Mount the folder read-only, for this thread and what it starts, if mounts are allowed."""
    if sys.platform == "linux" and os.access(folder, os.W_OK):
        import ctypes

        libc = ctypes.CDLL(None)
        path = os.fsencode(os.path.realpath(folder))

        def mount(source: bytes | None, target: bytes, flags: int) -> bool:
            return not libc.mount(source, target, None, ctypes.c_ulong(flags), None)

        is_private = not libc.unshare(_CLONE_NEWNS) and mount(None, b"/", _MS_REC | _MS_SLAVE)
        if is_private and mount(path, path, _MS_BIND):
            mount(None, path, _MS_BIND | _MS_REMOUNT | _MS_RDONLY)


@functools.cache
def _add_audit_hook() -> None:
    """Add it only once, since a hook cannot be removed."""
    sys.addaudithook(_refuse_writes)


def _refuse_writes(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _CHANGED or not (_guarded or lent_inputs):
        return
    if event == "open" and not arguments[2] & _WRITING:
        return
    for given in (arguments[place] for place in _CHANGED[event]):
        if not isinstance(given, int):
            parent, name = os.path.split(os.fsdecode(given))
            path = os.path.join(os.path.realpath(parent), name)
            if event in _THROUGH_LINKS or name == os.pardir:
                path = os.path.realpath(path)
            if event == "os.mkdir" and os.path.exists(path):
                return
            if path in lent_inputs:
                raise InputWritten(
                    f"the job wrote to its input {os.path.basename(path)}, which Paths gives "
                    "read-only. Copy it into a `tempfile` folder first"
                )
            for folder in filter(path.startswith, _guarded):
                raise SideFileWritten(_as_named(path, folder))


def _as_named(path: str, folder: str) -> str:
    return path.removeprefix(folder).split(os.sep, 1)[-1]


def _stamps_in(folder: str) -> Iterator[tuple[str, int, float]]:
    for parent, _, files in os.walk(folder):
        for path in (parent, *(os.path.join(parent, name) for name in files)):
            status = os.lstat(path)
            yield path, status.st_size, status.st_mtime
