"""A task process: `python -m cartwheel.engine.task.main DESCRIPTOR SETTINGS`.

It takes assignments over that socket, one at a time. Stdout and stderr are the user's.
"""

import contextlib
import errno
import faulthandler
import gc
import io
import os
import queue
import selectors
import signal
import socket
import sys
import threading
import traceback

from cartwheel.engine.errors import explain, users_stack
from cartwheel.engine.progress import Meter
from cartwheel.engine.redaction import set_secrets
from cartwheel.engine.task.execute import execute, failure_of
from cartwheel.engine.task.read_only import ReadOnlyFolder, mount_read_only
from cartwheel.model import wire
from cartwheel.model.clock import AwakeClock
from cartwheel.model.execution.failures import JobError
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.task_protocol import (
    BlockFetched,
    LocalAssignment,
    ProcessReady,
    ProcessSettings,
)
from cartwheel.model.job.inputs import Block
from cartwheel.model.job.request import SIDE_FILES
from cartwheel.model.limits import LIMITS

# More than a batch of records, which are gone by then and need no collecting.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class _Runner:
    def __init__(self, control: socket.socket, settings: ProcessSettings) -> None:
        self._settings = settings
        self._control = control
        self._sending = threading.Lock()
        self._assignments: queue.SimpleQueue[LocalAssignment] = queue.SimpleQueue()
        self._meter: Meter | None = None
        self._stall = _Stall(settings.stuck_s)
        self._fetching = threading.Lock()
        self._fetched: queue.SimpleQueue[BlockFetched] = queue.SimpleQueue()
        self._side_files = ReadOnlyFolder(SIDE_FILES) if os.path.exists(SIDE_FILES) else None

    def serve(self) -> None:
        """The user's code gets the main thread, which some libraries insist on."""
        self._control.sendall(wire.frame(ProcessReady(wire.PROTOCOL)))
        threading.Thread(target=self._listen, daemon=True).start()
        process = os.getpid()
        while True:
            outcome = self._attempt(self._assignments.get())
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):  # the user may have closed or replaced it
                    stream.flush()
            if os.getpid() != process:
                os._exit(1)  # a child that the user's code forked must not answer for us
            with self._sending:
                self._meter = None
                self._control.sendall(wire.frame(outcome))

    def _attempt(self, assignment: LocalAssignment) -> object:
        set_secrets(assignment.assignment.environment.env.values())
        try:
            outcome = execute(assignment, self._meter or Meter(), self._fetch)
            if self._side_files is not None:
                self._side_files.check()
            return outcome
        except BaseException as error:
            if (
                isinstance(error, OSError)
                and error.errno == errno.EROFS
                and SIDE_FILES in str(error)
            ):
                return JobError(explain(error))  # though a read-only disk is a machine's fault
            return failure_of(error, assignment.assignment.environment.plugin)

    def _fetch(self, block: Block) -> bytes:
        """If the worker cannot get it, the worker ends this process."""
        with self._fetching:
            with self._sending:
                self._control.sendall(wire.frame(block))
            with open(self._fetched.get().path, "rb") as file:
                return file.read()

    def _listen(self) -> None:
        """Report progress and take assignments. Once the worker is gone, end the whole group."""
        try:
            selector = selectors.DefaultSelector()
            selector.register(self._control, selectors.EVENT_READ)
            while True:
                wait = None if self._meter is None else LIMITS.progress_s
                if selector.select(wait):
                    match wire.receive(self._control, object):
                        case LocalAssignment() as assignment:
                            self._meter, self._stall = Meter(), _Stall(self._settings.stuck_s)
                            self._assignments.put(assignment)
                        case BlockFetched() as fetched:
                            self._fetched.put(fetched)
                if self._stall.is_due():
                    self._report()
        except Exception:  # among its last words, if the worker is there to hear them
            os.write(2, traceback.format_exc(limit=0).encode(errors="backslashreplace"))
        finally:
            os.killpg(0, signal.SIGKILL)

    def _report(self) -> None:
        with self._sending:
            if self._meter is not None:
                progress = TaskProgress(self._meter.fraction(), self._meter.steps())
                self._stall.note(progress.steps)
                self._control.sendall(wire.frame(progress))


class _Stall:
    """Logs where a task is, the first time that it stands still for long."""

    def __init__(self, stuck_s: float) -> None:
        self._stuck_s = stuck_s
        self._clock = AwakeClock(LIMITS.progress_s)
        self._looked_at = self._since = 0.0
        self._steps, self._is_told = 0, False

    def is_due(self) -> bool:
        return self._clock.now() >= self._looked_at + LIMITS.progress_s

    def note(self, steps: int) -> None:
        self._looked_at = self._clock.now()
        if steps != self._steps:
            self._steps, self._since = steps, self._looked_at
        # A little early, so that it is in the log before a backup can end this attempt.
        elif self._looked_at - self._since >= self._stuck_s * 0.8 and not self._is_told:
            self._is_told = True
            if stack := users_stack(sys._current_frames()[threading.main_thread().ident or 0]):
                text = f"[no progress for {self._looked_at - self._since:.0f} s, at:]\n{stack}"
                os.write(2, text.encode(errors="backslashreplace"))


def main() -> None:
    settings = wire.decode(sys.argv.pop().encode(), ProcessSettings)
    control = socket.socket(fileno=int(sys.argv.pop()))
    control.set_inheritable(False)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1)  # of every thread, since a flow has its own
    if isinstance(sys.stdout, io.TextIOWrapper):
        # By line, so that what was printed before a crash is in the log.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    mount_read_only(SIDE_FILES)
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _Runner(control, settings).serve()


if __name__ == "__main__":
    main()
