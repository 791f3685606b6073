"""How a task process is started, and how its host learns that it has ended."""

import asyncio
import os
import signal
import subprocess
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass

from cartwheel.model import wire
from cartwheel.model.execution.task_protocol import ProcessSettings
from cartwheel.worker.environments.venvs import Venv

# Not -I, which would ignore PYTHONHASHSEED
PYTHON_FLAGS = ("-P", "-s")


@dataclass(frozen=True)
class Launch:
    """What a task process starts with. The last three are descriptors of its own ends."""

    venv: Venv
    settings: ProcessSettings
    folder: str
    env: dict[str, str]
    control: int
    output: int
    lifeline: int


class Child(ABC):
    """A task process. Unless it has the user's terminal, it leads a process group."""

    @property
    @abstractmethod
    def pid(self) -> int | None:
        """It has one by the time that it greets its host."""

    @abstractmethod
    def status(self) -> int | None:
        """Return how it has ended, as `Popen.poll` does."""

    @abstractmethod
    async def wait(self, seconds: float | None = None) -> None:
        """Wait for its end, but no longer than this."""

    @abstractmethod
    def kill(self) -> None:
        """Kill it and its group."""


class Executed(Child):
    """A new run of the venv's Python."""

    def __init__(self, launch: Launch) -> None:
        self._has_terminal = has_terminal = launch.settings.has_terminal
        arguments = str(launch.control), str(launch.lifeline), wire.encode(launch.settings)
        self._process = subprocess.Popen(
            [launch.venv.python, *PYTHON_FLAGS, "-m", "cartwheel.engine.task.main", *arguments],
            pass_fds=[launch.control, launch.lifeline],
            env=launch.env,
            cwd=launch.folder,
            stdin=None if has_terminal else subprocess.DEVNULL,
            stdout=None if has_terminal else launch.output,
            stderr=None if has_terminal else launch.output,
            start_new_session=not has_terminal,
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def status(self) -> int | None:
        return self._process.poll()

    async def wait(self, seconds: float | None = None) -> None:
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, seconds)

    def kill(self) -> None:
        if self._has_terminal:
            self._process.kill()
        else:
            kill_group(self.pid)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
