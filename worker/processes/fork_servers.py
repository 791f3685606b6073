"""Forks task processes from clean servers, since an exec spends a tenth of a second on imports.

engine/task/fork_server.py is the other end.
"""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from cartwheel.common.asyncio_tools import is_set_within
from cartwheel.model import wire
from cartwheel.model.clock import short_waits
from cartwheel.model.execution.task_protocol import FORK_NEWS, ForkRequest
from cartwheel.model.limits import LIMITS
from cartwheel.worker.environments.layer_cache import Layer
from cartwheel.worker.processes.children import PYTHON_FLAGS, Child, Executed, Launch, kill_group

_ARGUMENTS = (*PYTHON_FLAGS, "-m", "cartwheel.engine.task.fork_server")
# Each Python has a runtime layer of its own, and so has each of the jobs that run at once.
_MOST_SERVERS = 8


class ForkServers:
    """Keeps a server for each of the runtime layers that were used last."""

    def __init__(self) -> None:
        self._servers: dict[Layer, _ForkServer] = {}
        self._leaving: list[_ForkServer] = []

    def start(self, launch: Launch) -> Child:
        # On macOS, system libraries break in a fork. A job's variables may be read as Python
        # starts, and may be secrets.
        if sys.platform != "linux" or launch.venv.has_jobs_variables:
            return Executed(launch)
        self._leaving = [server for server in self._leaving if server.is_alive]
        runtime = launch.venv.runtime
        if runtime in self._servers and not self._servers[runtime].is_alive:
            self._dismiss(runtime)
        server = self._servers.pop(runtime) if runtime in self._servers else _ForkServer(launch)
        self._servers[runtime] = server  # last, so that the least recently used comes first
        if len(self._servers) > _MOST_SERVERS:
            self._dismiss(next(iter(self._servers)))
        return server.fork(launch)

    def close(self) -> None:
        """End the servers. Their forks must have ended."""
        for runtime in list(self._servers):
            self._dismiss(runtime)
        while self._leaving:
            self._leaving.pop().kill()

    def _dismiss(self, runtime: Layer) -> None:
        self._leaving.append(server := self._servers.pop(runtime))
        server.dismiss()


class _ForkServer:
    def __init__(self, first: Launch) -> None:
        """If it cannot start, it says why in the log of the `first` process that is wanted."""
        self._socket, its_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._socket.settimeout(LIMITS.connect_s)
        with its_end:
            self._process = subprocess.Popen(
                [first.venv.empty_python, *_ARGUMENTS, str(its_end.fileno())],
                pass_fds=[its_end.fileno()],
                env=first.venv.env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=first.output,
                stderr=first.output,
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, launch: Launch) -> Child:
        request = ForkRequest(str(launch.venv.python), launch.folder, launch.env, launch.settings)
        reading, writing = os.pipe()
        try:
            descriptors = [writing, launch.control, launch.output, launch.lifeline]
            socket.send_fds(self._socket, [wire.encode(request)], descriptors)
        except OSError:
            os.close(reading)
            raise
        finally:
            os.close(writing)
        return _Forked(reading, self._process)

    def dismiss(self) -> None:
        """Have it exit once its forks have ended."""
        self._socket.close()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class _Forked(Child):
    """Only its parent can wait for it, so the server sends its id and then its status as `news`."""

    def __init__(self, news: int, server: subprocess.Popen[bytes]) -> None:
        self._news = news
        self._server = server
        self._pid: int | None = None
        self._status: int | None = None
        self._is_doomed = False
        self._has_ended = asyncio.Event()
        os.set_blocking(news, False)
        asyncio.get_running_loop().add_reader(news, self._take_news)

    @property
    def pid(self) -> int | None:
        self._take_news()
        return self._pid

    def status(self) -> int | None:
        self._take_news()
        return self._status

    async def wait(self, seconds: float | None = None) -> None:
        for wait_s in [seconds] if seconds else short_waits(LIMITS.hello_s):
            if await is_set_within(self._has_ended, wait_s):
                return
        if not seconds:
            self._server.kill()  # It is stuck, and the next process needs a new one.
            await self._has_ended.wait()

    def kill(self) -> None:
        self._is_doomed = True
        if self._pid is not None:
            if self._status is None:  # It may not lead a group yet.
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
            kill_group(self._pid)

    def _take_news(self) -> None:
        with suppress(BlockingIOError):
            while self._status is None:
                if not (data := os.read(self._news, FORK_NEWS.size)):
                    self.kill()  # Its server is gone, so nothing would tell of its end.
                    self._end(self._server.poll() or -signal.SIGKILL)
                elif self._pid is not None:
                    self._end(*FORK_NEWS.unpack(data))
                else:
                    (self._pid,) = FORK_NEWS.unpack(data)
                    if self._is_doomed:
                        self.kill()

    def _end(self, status: int) -> None:
        self._status = status
        asyncio.get_running_loop().remove_reader(self._news)
        os.close(self._news)
        self._has_ended.set()
