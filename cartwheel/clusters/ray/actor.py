"""What runs in Ray's own processes. It is sent by value, so it imports nothing of Cartwheel's."""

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

# Ray kills an actor's children along with it. This one leaves the family, holds the folder for as
# long as the actor or its server lives, and removes it if nobody else on the node holds it.
_CARETAKER = """
import fcntl, os, shutil, subprocess, sys
if os.fork():
    os._exit(0)
os.setsid()
folder, lock, *server = sys.argv[1:]
subprocess.call(server) if server else None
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


def describe() -> str:
    """As common/wheels/interpreter_probe.py does."""
    version, kind = platform.python_version(), sys.implementation.name + sys.abiflags
    return f"{version} {kind} {sys.platform} {os.uname().machine} {platform.libc_ver()[1] or '-'}"


def unseen_among(paths: tuple[str, ...], versions: tuple[str, ...]) -> list[int]:
    """This only decides what to upload. Each worker still proves what it sees."""

    def version_of(path: str) -> str | None:
        with suppress(OSError):
            status = os.stat(path)
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return None

    return [number for number, path in enumerate(paths) if version_of(path) != versions[number]]


class Host:
    """Looks after one master or worker. All those of one client on a node share a folder."""

    def __init__(self, name: str) -> None:
        self._folder = Path(tempfile.gettempdir(), f"cartwheel-{name}")
        self._process: subprocess.Popen[str] | None = None
        self._said: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._member: Any = None

    def hold(self) -> None:
        """Keeps the folder, and runs nothing."""
        self._start(self._locked_folder(), [])

    def start(self, settings: dict[str, Any], archives: list[bytes]) -> Any:
        """Returns the new member. Raises RuntimeError with what it said, if it does not come up."""
        self.hold()  # in case this process is killed while it unpacks
        lock, library = self._locked_folder(), self._folder / "library"
        with (self._folder / "unpacking").open("w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if not library.exists():
                _unpack(archives, draft := Path(tempfile.mkdtemp(dir=self._folder)))
                draft.rename(library)
        log = self._start(lock, [sys.executable, "-I", "-S", "-c", _SERVER, str(library)])
        self._send(settings | {"home": str(self._folder)})
        if not (line := self._said.get()):
            last_words = log.read_text(errors="replace")[-2000:] or "it was killed"
            raise RuntimeError(f"on {settings['host']}: {last_words}")
        self._member = json.loads(line)
        return self._member

    def exchange(self, workers: list[Any] | None) -> Any:
        """Passes on who the workers are. Returns its own member, or None if it has none."""
        while not self._said.empty():
            self._member = json.loads(self._said.get() or "null")
        if workers is not None and self._member:
            self._send(workers)
        return self._member

    def drain(self) -> None:
        self._send("drain")
        while self._member and self._said.get():
            continue

    def _locked_folder(self) -> int:
        while True:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with suppress(FileNotFoundError):
                lock = os.open(self._folder, os.O_RDONLY | os.O_NOFOLLOW)
                fcntl.flock(lock, fcntl.LOCK_SH)
                if (status := os.fstat(lock)).st_uid != os.geteuid():
                    raise RuntimeError(f"{self._folder} is another user's")
                if self._folder.exists() and os.path.samestat(status, self._folder.stat()):
                    return lock
                os.close(lock)  # the last one out was just removing it

    def _start(self, lock: int, server: list[str]) -> Path:
        earlier, log = self._process, self._folder / f"{os.getpid()}.log"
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
        self._said, self._member = queue.SimpleQueue(), None
        threading.Thread(target=_pass_on, args=[process.stdout, self._said], daemon=True).start()
        return log

    def _send(self, item: object) -> None:
        if self._process is not None:
            with suppress(OSError):
                print(json.dumps(item), file=self._process.stdin, flush=True)


def _pass_on(lines: Any, said: "queue.SimpleQueue[str]") -> None:
    """An empty line marks the end."""
    for line in lines:
        said.put(line)
    said.put("")


def _unpack(archives: list[bytes], folder: Path) -> None:
    for data in archives:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            archive.extractall(folder)
    (folder / "bin").mkdir(exist_ok=True)
    for script in folder.glob("*.data/scripts/*"):
        script.rename(folder / "bin" / script.name).chmod(0o700)
