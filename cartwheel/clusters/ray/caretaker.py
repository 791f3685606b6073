"""Makes an actor's folder, runs its server there, and removes the folder after the last user.

Ray may kill an actor at any moment, and its children with it. So this script first detaches
itself, and only then makes the folder. The actor neither makes it nor locks it.

It prints an empty line once the folder is held. It runs the server if the actor then sends a byte,
and knows that the actor has gone when stdin ends. It may import only the standard library.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


def _hold(folder: Path) -> int:
    while True:
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        with suppress(FileNotFoundError):
            lock = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            status = os.fstat(lock)
            if status.st_uid != os.geteuid():
                raise PermissionError(f"{folder} is another user's")
            fcntl.flock(lock, fcntl.LOCK_SH)
            if os.path.samestat(status, folder.stat()):
                return lock
            os.close(lock)  # its last holder was just removing it


def _serve(command: list[str], log: Path) -> None:
    with log.open("w") as errors:
        server = subprocess.Popen(command, stderr=errors, start_new_session=True)
    server.wait()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(server.pid, signal.SIGKILL)  # An install would go on, and make the folder again.


def _release(folder: Path, lock: int) -> None:
    with suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_UN)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), folder.stat()):
            shutil.rmtree(folder, ignore_errors=True)


def _main(folder: Path, log: Path, server: list[str]) -> None:
    if os.fork():
        os._exit(0)
    os.setsid()
    try:
        lock = _hold(folder)
    except OSError as error:
        print(error)
        return
    try:
        os.write(1, b"\n")
        if os.read(0, 1):
            _serve(server, log)
        os.close(1)
        sys.stdin.read()
    finally:
        _release(folder, lock)


if __name__ == "__main__":
    _main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
