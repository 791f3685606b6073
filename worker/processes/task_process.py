"""One task process, as its worker sees it."""

import asyncio
import dataclasses
import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from cartwheel.model import wire
from cartwheel.model.clock import short_waits
from cartwheel.model.execution.failures import Crash, Outcome, TaskFailure
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.task_protocol import (
    BlockFetched,
    LocalAssignment,
    Printed,
    ProcessReady,
    ProcessSettings,
)
from cartwheel.model.execution.tasks import StageTask
from cartwheel.model.job.inputs import Block
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets
from cartwheel.worker.environments.venvs import Venv
from cartwheel.worker.processes.folders import ProcessFolders
from cartwheel.worker.processes.log_capture import Printing
from cartwheel.worker.processes.watchdog import Watchdog, out_of_memory_kills

Tell = Callable[[TaskProgress | Printed | Block], Awaitable[None]]
Fetch = Callable[[Block], Awaitable[Path]]

# In the stack that faulthandler prints
_OUR_LINES = re.compile(r'(?m)^(  File "(.*/cartwheel/engine/|<frozen )|Extension modules: ).*\n')
_VENV_PATH = re.compile(r'(?<=File ")[^"\n]*/site-packages/')


def _kill_group_at_end_of(pipe: int, group: int) -> None:
    """Have the kernel do it when this worker dies. The task's own watchdog needs the GIL."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _without_us(printed: str) -> str:
    return _VENV_PATH.sub("", _OUR_LINES.sub("", printed))


def _trail_of(local: LocalAssignment) -> str:
    with suppress(OSError):
        return Path(local.crash_marker).read_bytes().partition(b"\0")[0].decode(errors="replace")
    return ""


class TaskProcess:
    """Runs attempts of one job, one at a time, in a process group and a folder of its own."""

    def __init__(self, venv: Venv, scratch: Path, memory_limit: int, stuck_s: float) -> None:
        self._stuck_s = stuck_s
        settings = wire.encode(ProcessSettings(stuck_s)).decode()
        self.venv, self._memory_limit = venv, memory_limit
        self._folders = ProcessFolders(scratch)
        venv.link_side_files(self._folders.working)
        self._is_greeted = self._is_killed = False
        self._socket, theirs = socket.socketpair()
        printed, prints = os.pipe()
        tether, self._lifeline = os.pipe()
        try:
            self._child = subprocess.Popen(
                # Not -I, which would ignore PYTHONHASHSEED.
                [
                    venv.python,
                    "-P",
                    "-s",
                    "-m",
                    "cartwheel.engine.task.main",
                    str(theirs.fileno()),
                    settings,
                ],
                pass_fds=[theirs.fileno(), tether],
                env={"TMPDIR": self._folders.temporary} | venv.env,
                cwd=self._folders.working,
                stdin=subprocess.DEVNULL,
                stdout=prints,
                stderr=prints,
                start_new_session=True,
            )
            _kill_group_at_end_of(tether, self._child.pid)
        except OSError:
            self._socket.close()
            os.close(printed)
            os.close(self._lifeline)
            self._folders.remove()
            raise
        finally:
            theirs.close()
            os.close(prints)
            os.close(tether)
        self._socket.setblocking(False)
        self._printing = Printing(printed)
        # Out of memory, Linux should pick a task and not its worker. Children inherit this.
        with suppress(OSError):
            Path(f"/proc/{self._child.pid}/oom_score_adj").write_text("1000")

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    async def run(self, local: LocalAssignment, tell: Tell, fetch: Fetch) -> Outcome:
        secrets = Secrets(local.assignment.environment.env.values())
        self._printing.begin_attempt(secrets)
        task = local.assignment.task
        timeout_s = task.timeout_s if isinstance(task, StageTask) else task.request.task_timeout
        watchdog = Watchdog(
            self._child.pid, timeout_s, self._memory_limit, self._stuck_s, self._kill
        )
        earlier_kills = out_of_memory_kills()
        try:
            await self._greet()
            await self._send(local)
            async with watchdog.watching(tell):
                while isinstance(news := await self._receive(), TaskProgress | Block):
                    if isinstance(news, Block):
                        with watchdog.paused():
                            await self._send(BlockFetched(str(await fetch(news))))
                    else:
                        await self._pass_on_printing(tell)
                        await tell(watchdog.judge(news))
        except (EOFError, ConnectionError, TimeoutError, wire.BadMessage):
            news = None
        if not isinstance(news, Outcome):
            news = await self._autopsy(watchdog.verdict, _trail_of(local), earlier_kills)
        await self._pass_on_printing(tell, is_last=True)
        if isinstance(news, TaskFailure):
            return dataclasses.replace(news, message=secrets.hide(news.message))
        left_files = tuple(map(secrets.hide, self._folders.left_files()))
        return dataclasses.replace(news, left_files=left_files)

    async def close(self) -> None:
        self._kill()
        self._socket.close()
        self._printing.close()
        os.close(self._lifeline)
        await asyncio.to_thread(self._bury)

    async def _greet(self) -> None:
        if not self._is_greeted:
            for wait_s in short_waits(LIMITS.hello_s):
                if await self._readable_within(wait_s) or not self.is_alive:
                    break
            else:
                raise TimeoutError
            self._is_greeted = await self._receive() == ProcessReady(wire.PROTOCOL)
            if not self._is_greeted:
                raise wire.BadMessage("the process speaks another protocol")

    async def _pass_on_printing(self, tell: Tell, *, is_last: bool = False) -> None:
        if text := self._printing.take(is_last):
            await tell(
                Printed(os.fsencode(_without_us(os.fsdecode(text))) if self._is_killed else text)
            )

    async def _send(self, message: object) -> None:
        await asyncio.get_running_loop().sock_sendall(self._socket, wire.frame(message))

    async def _receive(self) -> object:
        (size,) = wire.FRAME_HEADER.unpack(await self._read(wire.FRAME_HEADER.size))
        if size > LIMITS.message_bytes:
            raise wire.BadMessage("the message is too large")
        return wire.decode(await self._read(size), object)

    async def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                if not (more := self._socket.recv(size - len(data))):
                    raise EOFError
                data += more
            except BlockingIOError:
                # A child that it forked keeps the socket open, so its end must be looked for too.
                if not await self._readable_within(LIMITS.heartbeat_s) and not self.is_alive:
                    raise EOFError from None
        return bytes(data)

    async def _readable_within(self, seconds: float) -> bool:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._socket, readable.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await readable.wait()
        finally:
            loop.remove_reader(self._socket)
        return readable.is_set()

    async def _autopsy(self, verdict: str | None, place: str, earlier_kills: int) -> Crash:
        for wait_s in short_waits(LIMITS.heartbeat_s):
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._child.wait, wait_s)
                break
        status = self._child.returncode
        self._kill()
        if verdict or status is None:
            ending = verdict or "stopped answering"
        elif status >= 0:
            ending = f"exited with status {status}"
        else:
            ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if -status == signal.SIGKILL and out_of_memory_kills() > earlier_kills:
                ending += ", because memory ran out"
        await asyncio.to_thread(self._child.wait)
        said = _without_us(self._printing.last_words()).strip()
        ending += f", {place}" * bool(place) + f". It last printed:\n{said}" * bool(said)
        return Crash(f"its process {ending}", is_of_process=True)

    def _kill(self) -> None:
        """Only once: when the group is gone, its number may come to mean another."""
        if not self._is_killed:
            self._is_killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def _bury(self) -> None:
        self._child.wait()
        self._folders.remove()
