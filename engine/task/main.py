"""A task process: `python -m cartwheel.engine.task.main SOCKET LIFELINE SETTINGS`, or a fork.

It takes assignments from its host over the socket, one at a time. Stdout and stderr are the
user's. worker/processes/task_process.py is the other end.
"""

import gc

if __name__ == "__main__":  # The processes of a task's own pool may import this module too.
    gc.disable()  # the imports leave no garbage, and looking for it takes a tenth of the start

import faulthandler
import fcntl
import io
import os
import queue
import selectors
import signal
import socket
import sys
import threading
import traceback
from contextlib import ExitStack, suppress
from typing import cast

# Most jobs use these two, so a spare process imports them before a job is waiting for it.
import cartwheel.engine.api.reducers
import cartwheel.engine.writers.plain  # noqa: F401
from cartwheel.engine.errors import users_stack
from cartwheel.engine.progress import Meter
from cartwheel.engine.read_only import guarding, mount_read_only
from cartwheel.engine.redaction import hide_in_output, set_secrets
from cartwheel.engine.task.execute import execute, failure_of, users_exception
from cartwheel.engine.task.reserved import variables_for
from cartwheel.model import wire
from cartwheel.model.clock import AwakeClock
from cartwheel.model.execution.failures import Outcome, TaskFailure
from cartwheel.model.execution.portions import StopEarly
from cartwheel.model.execution.rates import TurnsGiven, TurnsWanted
from cartwheel.model.execution.results import TaskResult
from cartwheel.model.execution.task_protocol import (
    BlockFetched,
    LocalAssignment,
    ProcessReady,
    ProcessSettings,
)
from cartwheel.model.job.inputs import Block
from cartwheel.model.job.request import SIDE_FILES
from cartwheel.model.limits import LIMITS

# More than one batch's objects, so that short-lived records never trigger a collection.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
# The stack is logged a little early, so that it is there before a backup can end the attempt.
_SHARE_OF_STUCK_S = 0.8


class _TaskServer:
    """Runs the user's code on the main thread, which some libraries need. Another one listens."""

    def __init__(self, control: socket.socket, settings: ProcessSettings) -> None:
        self._control = control
        self._settings = settings
        self._sending = threading.Lock()
        self._assignments: queue.SimpleQueue[LocalAssignment] = queue.SimpleQueue()
        self._meter: Meter | None = None
        # Those whose functions have been called here
        self._warm_stages: set[int] = set()
        self._stall = _StallLogger(settings.stuck_s)
        self._asking = threading.Lock()
        self._answers: queue.SimpleQueue[BlockFetched | TurnsGiven] = queue.SimpleQueue()

    def serve(self) -> None:
        self._control.sendall(wire.frame(ProcessReady(wire.PROTOCOL)))
        threading.Thread(target=self._listen, daemon=True).start()
        process = os.getpid()
        while True:
            local = self._assignments.get()
            outcome = self._attempt(local)
            if isinstance(outcome, TaskResult) and outcome.metrics.records_in:
                self._warm_stages.add(local.assignment.attempt.stage)
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):  # the user may have closed or replaced it
                    stream.flush()
            if os.getpid() != process:
                os._exit(1)  # a child that the user's code forked must not answer for us
            if isinstance(outcome, TaskFailure):
                self._announce()  # its last bad records
            with self._sending:
                self._meter = None
                self._control.sendall(wire.frame(outcome))

    def _attempt(self, local: LocalAssignment) -> Outcome:
        environment = local.assignment.environment
        set_secrets(environment.env.values())
        os.environ.update(variables_for(local.assignment, self._settings.gpus))
        with ExitStack() as stack:
            if self._settings.has_terminal and environment.env:
                hide_in_output(until=stack)
            try:
                return execute(local, self._meter or Meter(), self._fetch, self._take_turns)
            except BaseException as error:
                failure = failure_of(error, environment.plugin)
                if self._settings.debugs:
                    import pdb

                    print(failure.message, file=sys.stderr, flush=True)
                    pdb.post_mortem(users_exception(error).__traceback__)
                return failure

    def _fetch(self, block: Block) -> bytes:
        """Ask the host for a block. If the host cannot get it, it ends this process."""
        with self._asking, open(cast(BlockFetched, self._ask(block)).path, "rb") as file:
            return file.read()

    def _take_turns(self, wanted: TurnsWanted) -> TurnsGiven:
        with self._asking:
            return cast(TurnsGiven, self._ask(wanted))

    def _ask(self, question: Block | TurnsWanted) -> BlockFetched | TurnsGiven:
        with self._sending:
            self._control.sendall(wire.frame(question))
        return self._answers.get()

    def _listen(self) -> None:
        """Take the host's messages, and report progress. Once the host is gone, die."""
        try:
            selector = selectors.DefaultSelector()
            selector.register(self._control, selectors.EVENT_READ)
            while True:
                if selector.select(None if self._meter is None else self._stall.due_in_s()):
                    match wire.receive(self._control, object):
                        case LocalAssignment() as local:
                            is_cold = local.assignment.attempt.stage not in self._warm_stages
                            self._meter = Meter(is_cold=is_cold, announce=self._announce)
                            self._stall = _StallLogger(self._settings.stuck_s)
                            self._assignments.put(local)
                        case BlockFetched() | TurnsGiven() as answer:
                            self._answers.put(answer)
                        case StopEarly() if meter := self._meter:
                            meter.stop_early()
                if not self._stall.due_in_s():
                    self._report()
        except Exception:
            os.write(2, traceback.format_exc(limit=0).encode(errors="backslashreplace"))
        finally:
            if self._settings.has_terminal:
                os._exit(1)  # the process group is the user's
            os.killpg(0, signal.SIGKILL)

    def _announce(self) -> None:
        with self._sending:
            if self._meter is not None:
                self._control.sendall(wire.frame(self._meter.news()))

    def _report(self) -> None:
        with self._sending:
            if self._meter is not None:
                progress = self._meter.progress()
                self._stall.note(progress.steps)
                self._control.sendall(wire.frame(progress))


class _StallLogger:
    """Logs where a task is, the first time that it stands still for long."""

    def __init__(self, stuck_s: float) -> None:
        self._patience_s = stuck_s * _SHARE_OF_STUCK_S
        self._clock = AwakeClock(LIMITS.progress_s)
        self._noted_at = self._advanced_at = 0.0
        self._steps = 0
        self._has_logged = False

    def due_in_s(self) -> float:
        return max(self._noted_at + LIMITS.progress_s - self._clock.now(), 0)

    def note(self, steps: int) -> None:
        self._noted_at = self._clock.now()
        stalled_s = self._noted_at - self._advanced_at
        if steps != self._steps:
            self._steps = steps
            self._advanced_at = self._noted_at
        elif stalled_s >= self._patience_s and not self._has_logged:
            self._has_logged = True
            if stack := users_stack(sys._current_frames()[threading.main_thread().ident or 0]):
                text = f"[no progress for {stalled_s:.0f} s, at:]\n{stack}"
                os.write(2, text.encode(errors="backslashreplace"))


def _yield_to_host(lifeline: int) -> None:
    """Have Linux kill this group when its host dies, and before its host if memory runs out."""
    # The thread that listens to the host may never get the GIL.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(OSError), open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")  # Children inherit this.


def serve_tasks(descriptor: int, lifeline: int, settings: ProcessSettings) -> None:
    """`lifeline` is a pipe that the host holds open, and never writes to."""
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    if sys.platform == "linux" and not settings.has_terminal:
        _yield_to_host(lifeline)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1)  # for every thread, since a flow has its own
    if isinstance(sys.stdout, io.TextIOWrapper):
        # By line, so that what was printed before a crash is in the log.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.enable()
    with ExitStack() as stack:
        if os.path.exists(SIDE_FILES):
            mount_read_only(SIDE_FILES)
            stack.enter_context(guarding(SIDE_FILES))
        _TaskServer(control, settings).serve()


def main() -> None:
    control, lifeline, settings = sys.argv[1:]
    del sys.argv[1:]
    serve_tasks(int(control), int(lifeline), wire.decode(settings.encode(), ProcessSettings))


if __name__ == "__main__":
    main()
