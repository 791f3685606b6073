"""The `inline` cluster: the real scheduler and engine, in this process, one task at a time."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

from cartwheel.client.cluster import Cluster, Connection, Listener, PreparedJob
from cartwheel.client.outputs.receiver import Receiver
from cartwheel.client.packaging import side_files
from cartwheel.client.summary import Spool
from cartwheel.clusters.inline.importer import Modules, importable
from cartwheel.common.home import own_folder
from cartwheel.common.storage.input_access import check_unchanged, read_block
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.engine.errors import NotStarted
from cartwheel.engine.planning.driver import abandon
from cartwheel.engine.progress import Meter
from cartwheel.engine.redaction import hide_in_exception, hide_in_printing, set_secrets
from cartwheel.engine.shuffle.run_file import Run
from cartwheel.engine.task.execute import execute, failure_of
from cartwheel.engine.task.read_only import ReadOnlyFolder
from cartwheel.master.persistence.store import Store
from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.job_state import Job
from cartwheel.master.scheduler.rejects import rejects_of
from cartwheel.master.scheduler.report import progress_of
from cartwheel.model import wire
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.execution.commit import Part
from cartwheel.model.execution.failures import Outcome, TaskFailureError
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.plan import Plan, Split
from cartwheel.model.execution.results import TaskResult
from cartwheel.model.execution.task_protocol import LocalAssignment, Slice
from cartwheel.model.execution.tasks import Assignment, PlanTask, Shuffle
from cartwheel.model.job.inputs import Block, InputVisibility, is_url
from cartwheel.model.job.request import SIDE_FILES, JobRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.report import Accepted, Report
from cartwheel.worker.environments.side_files import forbid_writing

# A job takes over `sys.modules` and the counters, which the whole process shares.
_one_job_at_a_time = threading.RLock()


class InlineCluster(Cluster):
    name = "inline"
    is_lasting, is_inline = False, True

    def connect(self) -> AbstractContextManager[Connection]:
        return nullcontext(self)

    def session(self, job: str | None = None) -> NoReturn:
        raise InvalidRequest("`inline` keeps no record of its jobs. Use `local`")

    def describe(self) -> None:
        return None

    def run(self, job: PreparedJob, listener: Listener, spool: Spool | None = None) -> Report:
        request, receiver = job.request, Receiver(job.request, spool, listener)
        with _one_job_at_a_time, receiver, ExitStack() as stack:
            receiver.prepare()
            if request.destination is None and request.format != "pairs":
                stack.enter_context(redirect_stdout(sys.stderr))  # stdout is for the rows
            scratch = stack.enter_context(scratch_folder(own_folder(None, "client") / "scratch"))
            swap = stack.enter_context(importable(job, scratch))
            copies = None
            if request.side_files:
                request = replace(request, side_files=side_files.copy(request.side_files, scratch))
                forbid_writing(folder := scratch / SIDE_FILES)
                copies = stack.enter_context(closing(ReadOnlyFolder(str(folder))))
            listener(Accepted(request.id, master_publishes=False))
            if request.environment.env:
                _set_environment(request.environment.env, until=stack)
            stack.callback(abandon, request.id)
            return _InlineJob(request, scratch, receiver, listener, swap, copies).run()


def _set_environment(env: dict[str, str], until: ExitStack) -> None:
    for name, value in env.items():
        until.callback(_set_variable, name, os.environ.get(name))
        _set_variable(name, value)
    until.callback(set_secrets, ())
    set_secrets(env.values())
    hide_in_printing(until)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@dataclass
class _InlineJob:
    _request: JobRequest
    _scratch: Path
    _receiver: Receiver
    _listener: Listener
    _swap_modules: Callable[[Modules], Modules]
    _side_files: ReadOnlyFolder | None
    _drivers_modules: Modules = field(default_factory=dict)

    def run(self) -> Report:
        job_id, scheduler = self._request.id, Scheduler(epoch=1, policy=Policy())
        scheduler.handle(
            events.WorkerJoined("inline", "", WorkerInfo(wire.PROTOCOL, 1, (this_interpreter(),)))
        )
        pending = deque(scheduler.handle(events.JobSubmitted(job := Job(self._request))))
        while True:
            match pending.popleft():
                case commands.StartAttempt(_, assignment):
                    self._listener(progress_of(scheduler.jobs[job_id]))
                    ended = events.AttemptEnded(assignment.attempt, self._attempt(assignment))
                    pending += scheduler.handle(ended)
                case commands.DropOutputs(_, attempts):
                    for attempt in attempts:
                        (self._scratch / str(attempt)).unlink()
                case commands.CheckInputs(_, worker):
                    pending += scheduler.handle(
                        events.InputsChecked(job_id, worker, InputVisibility(()))
                    )
                case commands.Commit(_, delivery):
                    receipt = self._receiver.receive(delivery, self._read)
                    pending += scheduler.handle(events.CommitEnded(job_id, receipt.failure))
                case commands.Finish(_, ended_entry):
                    if ended_entry.report.status != "succeeded" or not job.rejected:
                        return ended_entry.report
                    (store := Store()).save_rejects(job_id, rejects_of(job))
                    return replace(ended_entry.report, rejects=store.place_of("rejects", job_id))

    def _attempt(self, assignment: Assignment) -> Outcome:
        task, slices = assignment.task, []
        if not isinstance(task, PlanTask) and isinstance(task.source, Shuffle):
            for run in task.source.runs:
                with (self._scratch / str(run.attempt)).open("rb") as file:
                    slices.append(Slice(run, file.name, *Run(file).span(task.source.keys)))
        output = str(self._scratch / str(assignment.attempt))
        local = LocalAssignment(assignment, tuple(slices), output, str(self._scratch))
        try:
            outcome = self._carry_out(local)
            if self._side_files is not None:
                self._side_files.check()
            return outcome
        except BaseException as error:
            cause = (error.__cause__ if isinstance(error, NotStarted) else None) or error
            if isinstance(cause, CartwheelError | TaskFailureError) or not hide_in_exception(cause):
                return failure_of(error, assignment.environment.plugin)
            if cause is error:
                raise
        raise cause  # the plugin's own, from its import

    def _carry_out(self, local: LocalAssignment) -> Plan | TaskResult:
        task = local.assignment.task
        source = None if isinstance(task, PlanTask) else task.source
        file_ranges = source.file_ranges if isinstance(source, Split) else ()
        at_urls = {
            file_range.file.path: file_range.file
            for file_range in file_ranges
            if is_url(file_range.file.path)
        }

        def fetch(block: Block) -> bytes:
            return read_block(at_urls[block.holder], block.number)

        if not isinstance(task, PlanTask):
            result = execute(local, Meter(), fetch)
            for file in at_urls.values():
                check_unchanged(file)
            return result
        # As on a cluster, the driver's copy of the plugin is not the tasks'.
        tasks_modules = self._swap_modules(self._drivers_modules)
        plan = execute(local, Meter(), fetch)
        self._drivers_modules = self._swap_modules(tasks_modules)
        return plan

    def _read(self, part: Part) -> Iterator[bytes]:
        with (self._scratch / part.name).open("rb") as file:
            while rows := file.read(LIMITS.chunk_bytes):
                yield rows
