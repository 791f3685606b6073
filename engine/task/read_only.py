"""Keeps a job from writing to its side files, since what it wrote would be lost.

Their mode bits stop everyone but root. Python's own file functions are stopped here, for root too.
Root's other writes, by a subprocess or a C library, meet a read-only mount. Where mounts are not
allowed, as in most containers, they are found afterwards.
"""

import functools
import os
import sys
from collections.abc import Iterator
from typing import Any

from cartwheel.engine.errors import PluginError

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events, and which of their arguments they change: what a link leads to, or the link itself
_THROUGH_LINKS = {"open", "os.truncate", "os.chmod", "os.chown", "os.utime"}
_CHANGED = dict.fromkeys(
    (*_THROUGH_LINKS, "os.mkdir", "os.remove", "os.rmdir", "shutil.rmtree"), (0,)
) | {"os.rename": (0, 1), "os.link": (1,), "os.symlink": (1,)}

_CLONE_NEWNS = 0x20000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000

_guarded: list[str] = []


class SideFileWritten(PluginError, PermissionError):
    """An OSError, so that a library that only tries to leave a cache there carries on."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"the job wrote to {path}, but what a Path option names is a read-only copy. "
            "Emit what you want to keep, and use `tempfile` for the rest"
        )


class ReadOnlyFolder:
    """It holds a numbered folder for each side file."""

    def __init__(self, folder: str) -> None:
        self._folder = os.path.realpath(folder) + os.sep
        self._stamps = set(_stamps_in(self._folder)) if os.access(folder, os.W_OK) else None
        _listen()
        _guarded.append(self._folder)

    def check(self) -> None:
        if self._stamps is not None and (changed := self._stamps ^ set(_stamps_in(self._folder))):
            raise SideFileWritten(_as_named(min(changed)[0], self._folder))

    def close(self) -> None:
        _guarded.remove(self._folder)


def mount_read_only(folder: str) -> None:
    """For this thread and all that it starts, and nobody else."""
    if sys.platform == "linux" and os.access(folder, os.W_OK):
        import ctypes

        libc, path = ctypes.CDLL(None), os.fsencode(os.path.realpath(folder))

        def mount(source: bytes | None, target: bytes, flags: int) -> bool:
            return not libc.mount(source, target, None, ctypes.c_ulong(flags), None)

        is_private = not libc.unshare(_CLONE_NEWNS) and mount(None, b"/", _MS_REC | _MS_SLAVE)
        if is_private and mount(path, path, _MS_BIND):
            mount(None, path, _MS_BIND | _MS_REMOUNT | _MS_RDONLY)


@functools.cache
def _listen() -> None:
    """Once, since a hook cannot be taken away."""
    sys.addaudithook(_refuse_writes)


def _refuse_writes(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _CHANGED or not _guarded or (event == "open" and not arguments[2] & _WRITING):
        return
    for given in (arguments[place] for place in _CHANGED[event]):
        if not isinstance(given, int):
            parent, name = os.path.split(os.fsdecode(given))
            path = os.path.join(os.path.realpath(parent), name)
            if event in _THROUGH_LINKS or name == os.pardir:
                path = os.path.realpath(path)
            if event == "os.mkdir" and os.path.exists(path):
                return
            for folder in filter(path.startswith, _guarded):
                raise SideFileWritten(_as_named(path, folder))


def _as_named(path: str, folder: str) -> str:
    return path.removeprefix(folder).split(os.sep, 1)[-1]


def _stamps_in(folder: str) -> Iterator[tuple[str, int, int]]:
    for parent, folders, files in os.walk(folder):
        yield from ((os.path.join(parent, name), 0, 0) for name in folders)
        for path in (os.path.join(parent, name) for name in files):
            status = os.lstat(path)
            yield path, status.st_size, status.st_mtime_ns
