"""The code that runs in Ray's own processes.

It is sent by value to nodes that lack Cartwheel, so it may import only the standard library.
"""

import fcntl
import io
import json
import os
import platform
import queue
import subprocess
import sys
import tempfile
import threading
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

# Ray kills an actor's children along with it, so this script detaches itself. It runs the server,
# holds the folder until the actor has gone too, and removes it if nobody else on the node holds it.
_CARETAKER = """
import fcntl, os, shutil, subprocess, sys
if os.fork():
    os._exit(0)
os.setsid()
folder, lock, *server = sys.argv[1:]
if server:
    subprocess.call(server)
os.close(1)
sys.stdin.read()
try:
    fcntl.flock(int(lock), fcntl.LOCK_UN)
    fcntl.flock(int(lock), fcntl.LOCK_EX | fcntl.LOCK_NB)
    shutil.rmtree(folder, ignore_errors=True)
except OSError:
    pass
"""
_SERVER = """
import sys
sys.path.insert(0, sys.argv[1])
from cartwheel.clusters.ray.server import main
main()
"""


def describe_python() -> str:
    """Describe this interpreter, in the words of common/wheels/interpreter_probe.py."""
    version = platform.python_version()
    kind = sys.implementation.name + sys.abiflags
    return f"{version} {kind} {sys.platform} {os.uname().machine} {platform.libc_ver()[1] or '-'}"


def not_visible_among(paths: tuple[str, ...], versions: tuple[str, ...]) -> list[int]:
    """Return the numbers of the files that are missing or different here.

    This only decides what to upload. Each worker still checks what it sees.
    """

    def version_of(path: str) -> str | None:
        """Stamp the file as `version_of` in model/job/inputs.py does."""
        with suppress(OSError):
            status = os.stat(path)
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return None

    return [number for number, path in enumerate(paths) if version_of(path) != versions[number]]


class ServerActor:
    """Runs one master or worker. All of one client's actors on a node share a folder."""

    def __init__(self, name: str) -> None:
        self._folder = Path(tempfile.gettempdir(), f"cartwheel-{name}")
        self._process: subprocess.Popen[str] | None = None
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._member: Any = None

    def hold_folder(self) -> None:
        """Keep the folder from being removed, and run no server."""
        self._start(self._locked_folder(), [])

    def start(self, settings: dict[str, Any], archives: list[bytes]) -> Any:
        """Start the server, and return it as a member. If it fails, raise the end of its log."""
        self.hold_folder()  # in case this process is killed while it unpacks
        lock = self._locked_folder()
        library = self._folder / "library"
        with (self._folder / "unpacking").open("w") as unpacking:
            fcntl.flock(unpacking, fcntl.LOCK_EX)
            if not library.exists():
                draft = Path(tempfile.mkdtemp(dir=self._folder))
                _unpack(archives, draft)
                draft.rename(library)
        log = self._start(lock, [sys.executable, "-I", "-S", "-c", _SERVER, str(library)])
        self._send(settings | {"home": str(self._folder)})
        if not (line := self._lines.get()):
            tail = log.read_text(errors="replace")[-2000:] or "it was killed"
            raise RuntimeError(f"on {settings['host']}: {tail}")
        self._member = json.loads(line)
        return self._member

    def exchange(self, workers: list[Any] | None) -> Any:
        """Tell the server who the workers are. Return it as a member, or None if it has died."""
        while not self._lines.empty():
            self._member = json.loads(self._lines.get() or "null")
        if workers is not None and self._member:
            self._send(workers)
        return self._member

    def retire(self) -> Any:
        self._send("retire")
        return self.exchange(None)

    def drain(self) -> None:
        self._send("drain")
        while self._member and self._lines.get():
            continue

    def _locked_folder(self) -> int:
        while True:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileNotFoundError):
                lock = os.open(self._folder, os.O_RDONLY | os.O_NOFOLLOW)
                fcntl.flock(lock, fcntl.LOCK_SH)
                status = os.fstat(lock)
                if status.st_uid != os.geteuid():
                    raise RuntimeError(f"{self._folder} is another user's")
                if self._folder.exists() and os.path.samestat(status, self._folder.stat()):
                    return lock
                os.close(lock)  # its last holder was just removing it

    def _start(self, lock: int, server: list[str]) -> Path:
        earlier = self._process
        log = self._folder / f"{os.getpid()}.log"
        with log.open("w") as errors:
            self._process = process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _CARETAKER, self._folder, str(lock), *server],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                pass_fds=[lock],
                cwd="/",
                text=True,
            )
        os.close(lock)
        process.wait()
        if earlier is not None and earlier.stdin is not None:
            with suppress(OSError):
                earlier.stdin.close()
        self._lines = queue.SimpleQueue()
        self._member = None
        threading.Thread(
            target=_queue_lines, args=[process.stdout, self._lines], daemon=True
        ).start()
        return log

    def _send(self, item: object) -> None:
        if self._process is not None:
            with suppress(OSError):
                print(json.dumps(item), file=self._process.stdin, flush=True)


def _queue_lines(lines: Any, into: "queue.SimpleQueue[str]") -> None:
    """Queue each line, and then an empty one to mark the end."""
    for line in lines:
        into.put(line)
    into.put("")


def _unpack(archives: list[bytes], folder: Path) -> None:
    for data in archives:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            archive.extractall(folder)
    (folder / "bin").mkdir(exist_ok=True)
    for script in folder.glob("*.data/scripts/*"):
        script.rename(folder / "bin" / script.name).chmod(0o700)
