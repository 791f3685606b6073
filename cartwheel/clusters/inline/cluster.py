"""The `inline` cluster: the real scheduler and engine, in this process, one task at a time."""

import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from cartwheel.client.cluster import Cluster, Connection, Listener, PreparedJob
from cartwheel.client.outputs.receiver import Receiver
from cartwheel.client.packaging import side_files
from cartwheel.client.summary import Spool
from cartwheel.clusters.inline.host import run_inline
from cartwheel.clusters.inline.importer import PluginModules, importable
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.engine.planning.driver import abandon
from cartwheel.engine.redaction import hide_in_output, set_secrets
from cartwheel.engine.task.read_only import guarding
from cartwheel.master.persistence.store import Store
from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.job_state import Job
from cartwheel.master.scheduler.rejects import rejects_of
from cartwheel.master.scheduler.report import progress_of
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import Part
from cartwheel.model.execution.failures import Outcome
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.tasks import Assignment
from cartwheel.model.job.inputs import InputVisibility
from cartwheel.model.job.request import SIDE_FILES, JobRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.report import Accepted, Report
from cartwheel.worker.environments.side_files import forbid_writing
from cartwheel.worker.shuffle.store import ShuffleStore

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
            modules = stack.enter_context(importable(job, scratch))
            if request.side_files:
                request = replace(request, side_files=side_files.copy(request.side_files, scratch))
                forbid_writing(scratch / SIDE_FILES)
                stack.enter_context(guarding(str(scratch / SIDE_FILES)))
            listener(Accepted(request.id, master_publishes=False))
            if request.environment.env:
                _set_environment(request.environment.env, until=stack)
            stack.callback(abandon, request.id)
            store = ShuffleStore(scratch / "runs")
            return _InlineJob(request, scratch, receiver, listener, modules, store).run()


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
    _request: JobRequest
    _scratch: Path
    _receiver: Receiver
    _listener: Listener
    _modules: PluginModules
    _store: ShuffleStore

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
                        self._store.path_of(job_id, str(attempt)).unlink(missing_ok=True)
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
        return run_inline(assignment, self._store, self._scratch, self._modules)

    def _read(self, part: Part) -> Iterator[bytes]:
        with self._store.path_of(self._request.id, part.name).open("rb") as file:
            while rows := file.read(LIMITS.chunk_bytes):
                yield rows
