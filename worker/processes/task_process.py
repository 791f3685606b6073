"""One task process, as its host sees it. engine/task/main.py is the other end."""

import asyncio
import itertools
import os
import re
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from cartwheel.common.asyncio_tools import is_set_within
from cartwheel.common.storage.local_files import remove_folder
from cartwheel.model import wire
from cartwheel.model.clock import short_waits
from cartwheel.model.execution.failures import Crash, Outcome, TaskFailure
from cartwheel.model.execution.portions import StopEarly
from cartwheel.model.execution.rates import TurnsWanted
from cartwheel.model.execution.results import LEFT_FILES_NAMED, TaskProgress
from cartwheel.model.execution.task_protocol import (
    BlockFetched,
    LocalAssignment,
    Printed,
    ProcessReady,
    ProcessSettings,
)
from cartwheel.model.execution.tasks import StageTask
from cartwheel.model.job.inputs import Block
from cartwheel.model.job.request import SIDE_FILES
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets
from cartwheel.worker.environments.venvs import Venv
from cartwheel.worker.host import TaskHost
from cartwheel.worker.processes.children import Child, Executed, Launch
from cartwheel.worker.processes.log_capture import LogCapture
from cartwheel.worker.processes.prefetch import Prefetcher
from cartwheel.worker.processes.watchdog import Watchdog, out_of_memory_kills

# What is left out of the stack that faulthandler prints
_OUR_LINES = re.compile(r'(?m)^(  File "(.*/cartwheel/engine/|<frozen )|Extension modules: ).*\n')
_VENV_PATH = re.compile(r'(?<=File ")[^"\n]*/site-packages/')
# A socket's path holds 103 bytes on macOS, and multiprocessing adds 36 to the temporary folder's.
_LONGEST_TMPDIR_BYTES = 64


class TaskProcess:
    """Runs attempts of one job, one at a time, in a folder of its own.

    Unless it has the user's terminal, it also has its own process group, and its output is logged.
    """

    def __init__(
        self,
        venv: Venv,
        scratch: Path,
        settings: ProcessSettings,
        start: Callable[[Launch], Child] = Executed,
    ) -> None:
        self.venv = venv
        self._settings = settings
        self._is_greeted = self._is_killed = False
        with ExitStack() as on_failure, ExitStack() as childs_ends:
            self._folders = _Folders(scratch)
            on_failure.callback(self._folders.remove)
            venv.link_side_files(self._folders.working)
            self._socket, control = socket.socketpair()
            on_failure.enter_context(self._socket)
            childs_ends.enter_context(control)
            logged, output = _pipe(reader=on_failure, writer=childs_ends)
            lifeline, self._lifeline = _pipe(reader=childs_ends, writer=on_failure)
            env = {"TMPDIR": self._folders.short_link or self._folders.temporary}
            if settings.has_terminal:
                env["TERM"] = os.environ.get("TERM", "dumb")
            ends = control.fileno(), output, lifeline
            self._child = start(
                Launch(venv, settings, self._folders.working, env | venv.env, *ends)
            )
            on_failure.pop_all()
        self._socket.setblocking(False)
        self._log = LogCapture(logged)

    @property
    def is_alive(self) -> bool:
        return not self._is_killed and self._child.status() is None

    async def run(self, host: TaskHost, local: LocalAssignment) -> Outcome:
        secrets = Secrets(local.assignment.environment.env.values())
        self._log.begin_attempt(secrets)
        task = local.assignment.task
        options = task.options if isinstance(task, StageTask) else task.request.options
        # On a terminal, the task may be waiting for the user.
        timeout_s = None if self._settings.has_terminal else options.task_timeout
        watchdog = Watchdog(self._child, self._settings, timeout_s, self._kill)
        earlier_kills = out_of_memory_kills()
        try:
            await self._greet()
            await self._send(local)
            host.stop_early = self._ask_to_stop_early
            outcome = await self._answer_until_done(host, Path(local.scratch), watchdog)
        except (EOFError, ConnectionError, TimeoutError, wire.BadMessage):
            outcome = await self._diagnose_exit(watchdog.kill_reason, local, earlier_kills)
        finally:
            host.stop_early = None
        await self._report_log(host, is_last=True)
        if isinstance(outcome, TaskFailure):
            self._kill()  # and with it any calls that are still in flight
            return replace(outcome, message=secrets.hide(outcome.message))
        return replace(outcome, left_files=tuple(map(secrets.hide, self._folders.left_files())))

    async def close(self) -> None:
        self._kill()
        self._socket.close()
        self._log.close()
        os.close(self._lifeline)
        await self._child.wait()
        await asyncio.to_thread(self._folders.remove)

    async def _greet(self) -> None:
        if self._is_greeted:
            return
        for wait_s in short_waits(LIMITS.hello_s):
            if await self._readable_within(wait_s) or not self.is_alive:
                break
        else:
            raise TimeoutError
        if await self._receive() != ProcessReady(wire.PROTOCOL):
            raise wire.BadMessage("the process speaks another protocol")
        self._is_greeted = True

    async def _answer_until_done(
        self, host: TaskHost, scratch: Path, watchdog: Watchdog
    ) -> Outcome:
        blocks = Prefetcher(host.expected_blocks(), host.read_block, scratch)
        with closing(blocks), watchdog.watching():
            while True:
                match await self._receive():
                    case Block() as block:
                        with watchdog.paused():
                            await self._send(BlockFetched(str(await blocks.path_of(block))))
                    case TaskProgress() as progress:
                        watchdog.note(progress.steps)
                        await self._report_log(host)
                        await host.report(progress)
                    case TurnsWanted() as wanted:
                        await self._send(await host.take_turns(wanted))
                    case outcome if isinstance(outcome, Outcome):
                        return outcome
                    case _:
                        raise wire.BadMessage("a task process does not send this")

    def _ask_to_stop_early(self) -> None:
        with suppress(OSError):  # it has just died
            self._socket.send(wire.frame(StopEarly()))

    async def _report_log(self, host: TaskHost, *, is_last: bool = False) -> None:
        if text := self._log.take(is_last):
            if self._is_killed:
                text = os.fsencode(_without_our_frames(os.fsdecode(text)))
            await host.report(Printed(text))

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
                # A child that it forked would keep the socket open after its death.
                if not await self._readable_within(LIMITS.heartbeat_s) and not self.is_alive:
                    raise EOFError from None
        return bytes(data)

    async def _readable_within(self, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        loop.add_reader(self._socket, readable.set)
        try:
            return await is_set_within(readable, seconds)
        finally:
            loop.remove_reader(self._socket)

    async def _diagnose_exit(
        self, kill_reason: str | None, local: LocalAssignment, earlier_kills: int
    ) -> Crash:
        """Say why the process gave no outcome, and make sure that it is dead."""
        for wait_s in short_waits(LIMITS.heartbeat_s):
            await self._child.wait(wait_s)
            if self._child.status() is not None:
                break
        status = self._child.status()
        self._kill()
        if kill_reason or status is None:
            ending = kill_reason or "stopped answering"
        elif self._settings.has_terminal:
            ending = f"ended with signal {-status}" if status < 0 else f"ended with status {status}"
        elif status >= 0:
            ending = f"exited with status {status}"
        else:
            ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if -status == signal.SIGKILL and out_of_memory_kills() > earlier_kills:
                ending += ", because memory ran out"
        await self._child.wait()
        if place := _marked_place(local):
            ending += f", {place}"
        tail = _without_our_frames(self._log.tail()).strip()
        return Crash(f"its process {ending}", is_of_process=True, last_printed=tail)

    def _kill(self) -> None:
        """Kill it only once, since the number of a group that has gone may be given to another."""
        if not self._is_killed:
            self._child.kill()
        self._is_killed = True


class _Folders:
    """A working folder apart from the temporary one, to warn of files left by a relative path."""

    def __init__(self, scratch: Path) -> None:
        # The working folder has a parent of its own, since a relative path may begin with `..`.
        self._parent = tempfile.mkdtemp(prefix="process-", dir=scratch)
        self.working = tempfile.mkdtemp(prefix="", dir=self._parent)
        self.temporary = tempfile.mkdtemp(prefix="temp-", dir=scratch)
        self.short_link = _short_link_to(self.temporary)

    def left_files(self) -> tuple[str, ...]:
        """Return as many files as a warning names, and one more if there are more."""
        return tuple(itertools.islice(self._working_files(), LEFT_FILES_NAMED + 1))

    def remove(self) -> None:
        remove_folder(self._parent)
        remove_folder(self.temporary)
        if self.short_link:
            Path(self.short_link).unlink(missing_ok=True)

    def _working_files(self) -> Iterator[str]:
        # os.walk would list all of a large folder, after every task.
        pending = [self._parent]
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as listing:
                for entry in listing:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    elif entry.name != SIDE_FILES:
                        yield os.path.relpath(entry.path, self.working)


def _short_link_to(folder: str) -> str | None:
    """Give the folder a second name, if its own is too long for sockets to be made in it."""
    if len(os.fsencode(folder)) > _LONGEST_TMPDIR_BYTES:
        link = f"/tmp/cartwheel-{os.urandom(8).hex()}"
        with suppress(OSError):
            os.symlink(os.path.abspath(folder), link)
            return link
    return None


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Make a pipe, each end of which is closed by its own stack."""
    reading, writing = os.pipe()
    reader.callback(os.close, reading)
    writer.callback(os.close, writing)
    return reading, writing


def _without_our_frames(printed: str) -> str:
    return _VENV_PATH.sub("", _OUR_LINES.sub("", printed))


def _marked_place(local: LocalAssignment) -> str:
    """Return the record or key that the task's crash marker names, if it kept one."""
    with suppress(OSError):
        return Path(local.crash_marker).read_bytes().partition(b"\0")[0].decode(errors="replace")
    return ""
