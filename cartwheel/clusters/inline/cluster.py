"""The `inline` cluster runs the real scheduler and engine in this process, one task at a time."""

import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

from cartwheel.client.cluster import Cluster, PreparedJob
from cartwheel.client.console.progress import Listener
from cartwheel.client.outputs.receiver import Receiver
from cartwheel.client.outputs.spool import Spool
from cartwheel.clusters.inline.importer import PluginModules, importable
from cartwheel.common.home import client_scratch
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.engine.planning.driver import abandon
from cartwheel.engine.progress import Meter
from cartwheel.engine.read_only import guarding
from cartwheel.engine.redaction import hide_in_exception, hide_in_output, set_secrets
from cartwheel.engine.steps.instances import forget_instances
from cartwheel.engine.task.execute import execute, failure_of, users_exception
from cartwheel.engine.task.reserved import VISIBLE_GPUS, variables_for
from cartwheel.master.in_process import run_in_process
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, CommitResult, Part
from cartwheel.model.execution.failures import Outcome, TaskFailureError
from cartwheel.model.execution.rates import RateKeeper
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import Assignment, AttemptId, PlanTask
from cartwheel.model.job.formats import PAIRS
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.report import Accepted, Progress, Report
from cartwheel.worker.environments.side_files import laid_out
from cartwheel.worker.host import Runner, TaskHost
from cartwheel.worker.resources import find_resources
from cartwheel.worker.shuffle.store import ShuffleStore

T = TypeVar("T")

# A job takes over `sys.modules` and the counters, which the whole process shares.
_one_job_at_a_time = threading.RLock()


class InlineCluster(Cluster):
    name = "inline"
    is_lasting = can_detach = False
    is_inline = True

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def master(self, job: str | None = None) -> NoReturn:
        raise InvalidRequest("`inline` keeps no record of its jobs. Use `local`")

    @contextmanager
    def reserve(self) -> Iterator[Cluster]:
        yield self

    def describe(self) -> None:
        return None

    def run(self, job: PreparedJob, listener: Listener, spool: Spool | None = None) -> Report:
        request = job.request
        receiver = Receiver(request, spool, listener, self._policy)
        with _one_job_at_a_time, receiver, ExitStack() as stack:
            receiver.prepare()
            if request.destination is None and request.format != PAIRS.name:
                stack.enter_context(redirect_stdout(sys.stderr))  # stdout is for the rows
            scratch = stack.enter_context(client_scratch())
            modules = stack.enter_context(importable(job, scratch))
            if request.side_files:
                request = replace(request, side_files=_lay_out_side_files(job, until=stack))
            listener(Accepted(request.id, master_commits=False))
            if request.environment.env:
                _set_environment(request.environment.env, until=stack)
            stack.callback(abandon, request.id)
            stack.callback(forget_instances)
            store = ShuffleStore(scratch / "runs")
            found = find_resources()
            host = _InlineJob(request.id, store, scratch, modules, receiver, listener, found.gpus)
            worker = found.announced((this_interpreter(),))
            return run_in_process(request, host, worker, self._policy)


def _lay_out_side_files(job: PreparedJob, until: ExitStack) -> dict[str, str]:
    """Return their absolute paths, since the job runs in the user's working folder."""
    try:
        folder = until.enter_context(laid_out(job.request.environment.side_pieces, job.wheel_cache))
    except OSError as error:
        raise InvalidRequest(f"the side files cannot be copied ({error})") from None
    until.enter_context(guarding(str(folder)))
    return {text: str(folder.parent / place) for text, place in job.request.side_files.items()}


def _set_environment(env: dict[str, str], until: ExitStack) -> None:
    for name, value in env.items():
        until.callback(_set_variable, name, os.environ.get(name))
        _set_variable(name, value)
    until.callback(set_secrets, ())
    set_secrets(env.values())
    hide_in_output(until)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@dataclass
class _InlineJob:
    """Does what the scheduler asks of one job's worker and client."""

    job: str
    store: ShuffleStore
    scratch: Path
    modules: PluginModules
    receiver: Receiver
    listener: Listener
    gpus: tuple[str, ...] | None
    rates: RateKeeper = field(default_factory=RateKeeper)

    def run_attempt(self, assignment: Assignment, tell: Callable[[TaskProgress], None]) -> Outcome:
        host = _InlineHost(
            assignment, self.store, self.scratch, self.modules, tell, rates=self.rates
        )
        try:
            with ExitStack() as stack:
                # Thread pools are left alone, since this process is the user's.
                if (gpus := variables_for(assignment, self.gpus).get(VISIBLE_GPUS)) is not None:
                    stack.callback(_set_variable, VISIBLE_GPUS, os.environ.get(VISIBLE_GPUS))
                    _set_variable(VISIBLE_GPUS, gpus)
                return _result_of(host.run())
        except _UserCodeRaised as raised:
            error = raised.args[0]
        raise error

    def drop_output(self, attempt: AttemptId) -> None:
        self.store.delete(attempt.job, [str(attempt)])

    def commit(self, request: CommitRequest) -> CommitResult:
        return self.receiver.receive(request, self._read)

    def show_progress(self, progress: Progress) -> None:
        self.listener(progress)

    def _read(self, part: Part) -> Iterator[bytes]:
        with self.store.path_of(self.job, part.name).open("rb") as file:
            while rows := file.read(LIMITS.chunk_bytes):
                yield rows


class _UserCodeRaised(Exception):
    """Carries the user's exception past the host, which would take an OSError for its own."""


@dataclass
class _InlineHost(TaskHost):
    """Runs the task on the caller's thread, so that exceptions and breakpoints reach them."""

    modules: PluginModules
    tell: Callable[[TaskProgress], None]
    has_own_scratch = False

    def runner(self) -> AbstractAsyncContextManager[Runner]:
        return nullcontext(self._call_engine)

    async def _call_engine(self, local: LocalAssignment) -> Outcome:
        is_driver = isinstance(self.assignment.task, PlanTask)
        meter = Meter()
        try:
            with self.modules.of_driver() if is_driver else nullcontext():
                return execute(
                    local,
                    meter,
                    lambda block: _result_of(self.read_block(block)),
                    self.rates.give,
                )
        except BaseException as error:
            cause = users_exception(error)
            if isinstance(cause, CartwheelError | TaskFailureError) or not hide_in_exception(cause):
                self.tell(meter.news())  # its bad records
                return failure_of(error, self.assignment.environment.plugin)
            raise _UserCodeRaised(cause) from None


def _result_of(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise AssertionError("a task host on `inline` must not wait for an event loop")
