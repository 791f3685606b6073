"""`cartwheel replay`: a job's failed task, on this machine, in a venv like the one it had."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cartwheel.client.console.text import say
from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.home import own_folder
from cartwheel.common.storage.input_access import not_visible_among, read_block
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import interpreter_for, interpreters, named_pythons
from cartwheel.model import wire
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.execution.failures import Crash, TaskFailure, TaskFailureError
from cartwheel.model.execution.plan import Split, closure_file
from cartwheel.model.execution.task_protocol import LocalAssignment, Slice
from cartwheel.model.execution.tasks import Shuffle, StageTask
from cartwheel.model.job.environment import Interpreter, JobEnvironment
from cartwheel.model.job.inputs import UPLOAD, Block
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets
from cartwheel.worker.environments.venvs import Venv, Venvs


def replay(job: str, session: MasterClient, *, debug: bool) -> None:
    """Raises CartwheelError if it fails again."""
    session.describe()  # so that a cluster that has just started has its workers
    failed = session.failed_task(job)
    request, assignment, task = failed.request, failed.assignment, failed.assignment.task
    folder, environment = own_folder(None, "worker"), request.environment
    pythons, interpreter = _python_for(environment)
    wheel_cache = WheelCache(folder / "wheels")
    for wheel in environment.own + environment.dependencies_on(interpreter.platform):
        if not wheel_cache.has_intact(wheel):
            session.download_wheel(wheel, wheel_cache)
    say(f"Replaying {assignment.attempt} of {request.name}, on Python {interpreter.version}")
    try:
        with (
            scratch_folder(folder / "scratch") as scratch,
            Venvs(folder / "venvs", wheel_cache, pythons).use(environment, job) as venv,
        ):
            slices: tuple[Slice, ...] = ()
            if isinstance(task, StageTask):
                slices = _slices(task, session, scratch)
                for digest in task.closures:
                    session.download_closure(job, digest, scratch / closure_file(digest))
                assignment = replace(assignment, task=_as_seen_here(task, request))
            local = LocalAssignment(assignment, slices, str(scratch / "output"), str(scratch))
            failure = _run(local, venv, request, session, debug)
    except TaskFailureError as error:
        failure = error.failure
    if failure is not None:
        raise CartwheelError(
            "it failed again" if debug else Secrets(environment.env.values()).hide(failure.message)
        )
    say("It did not fail here")


def _python_for(environment: JobEnvironment) -> tuple[dict[Interpreter, str], Interpreter]:
    pythons = interpreters(named_pythons())
    with suppress(InvalidRequest):
        pythons = interpreters([f"python{environment.python}"]) | pythons
    if (interpreter := interpreter_for(environment, pythons)) is None:
        raise InvalidRequest(
            f"the job ran on Python {environment.python} on "
            f"{' or '.join(environment.dependencies)} platform, "
            "and this machine has no such one. Name it in CARTWHEEL_PYTHONS, "
            "or replay on a machine like the workers"
        )
    return pythons, interpreter


def _slices(task: StageTask, session: MasterClient, scratch: Path) -> tuple[Slice, ...]:
    slices = []
    if isinstance(shuffle := task.source, Shuffle):
        for run in shuffle.runs:
            session.download_slice(run, shuffle.keys, path := scratch / str(run.attempt))
            slices.append(Slice(run, str(path), 0, path.stat().st_size))
    return tuple(slices)


def _as_seen_here(task: StageTask, request: JobRequest) -> StageTask:
    paths = request.local_files.paths
    not_visible = {paths[number] for number in not_visible_among(request.local_files)}
    files = (
        [file_range.file for file_range in task.source.file_ranges]
        if isinstance(task.source, Split)
        else []
    )
    for file in files:
        if file.path in not_visible and file.upload_at is None:
            raise InvalidRequest(
                f"the task read {file.path}, which has changed, or is not on this machine"
            )
    return replace(
        task, staging=None, not_visible=tuple(f.path for f in files if f.path in not_visible)
    )


def _run(
    local: LocalAssignment, venv: Venv, request: JobRequest, session: MasterClient, debug: bool
) -> TaskFailure | None:
    def fetch(block: Block) -> bytes:
        if block.holder != UPLOAD:
            return read_block(
                next(f for f in request.files() if f.path == block.holder), block.number
            )
        start = block.number * LIMITS.block_bytes
        return session.read_upload(
            request.id, start, min(start + LIMITS.block_bytes, request.upload_bytes)
        )

    venv.link_side_files(local.scratch)
    ours, theirs = socket.socketpair()
    command = [
        str(venv.python),
        "-P",
        "-s",
        "-m",
        "cartwheel.engine.task.replay_main",
        str(theirs.fileno()),
    ]
    env = {"TMPDIR": local.scratch, "TERM": os.environ.get("TERM", "dumb")} | venv.env
    with (
        ours,
        subprocess.Popen(
            command + ["pdb"] * debug, pass_fds=[theirs.fileno()], env=env, cwd=local.scratch
        ) as child,
    ):
        theirs.close()
        # Ctrl-C is for the task, or its debugger.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            ours.sendall(wire.frame(local))
            while isinstance(news := wire.receive(ours, object), Block):
                ours.sendall(wire.frame(fetch(news)))
            return news if isinstance(news, TaskFailure) else None
        except (EOFError, ConnectionError):
            status = child.wait()
            return Crash(
                "its process ended with "
                f"{f'signal {-status}' if status < 0 else f'status {status}'}"
            )
        finally:
            signal.signal(signal.SIGINT, handler)
            child.kill()
