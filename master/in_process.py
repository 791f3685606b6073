"""Drives the scheduler with a plain loop, for a job that runs inside its client's process."""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.master.persistence.store import Store
from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.commit import answer_without_store
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.progress import progress_of
from cartwheel.master.scheduler.report import rejects_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.commit import CommitRequest, CommitResult
from cartwheel.model.execution.failures import Outcome
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.tasks import Assignment, AttemptId
from cartwheel.model.job.inputs import InputVisibility
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import Policy
from cartwheel.model.reporting.report import Progress, Report


class InProcessHost(Protocol):
    """Stands in for both the job's only worker and its client."""

    def run_attempt(
        self, assignment: Assignment, tell: Callable[[TaskProgress], None]
    ) -> Outcome: ...

    def drop_output(self, attempt: AttemptId) -> None: ...

    def commit(self, request: CommitRequest) -> CommitResult: ...

    def show_progress(self, progress: Progress) -> None: ...


def run_in_process(
    request: JobRequest, host: InProcessHost, worker: WorkerInfo, policy: Policy
) -> Report:
    """Run the job to its end, one attempt at a time."""
    options = replace(request.options, max_tasks=1, reuse=False, reuse_dir=None)
    job = Job(replace(request, options=options))
    if request.options.reuses:
        job.redone.append("`inline` reuses no work, since it cannot tell which packages a job uses")
    scheduler = Scheduler(1, policy, interpreter_for)
    pending = deque[commands.Command]()

    def dispatch(event: events.Event) -> None:
        pending.extend(scheduler.handle(event))

    def advance(attempt: AttemptId, progress: TaskProgress) -> None:
        dispatch(events.AttemptAdvanced(attempt, progress))

    dispatch(events.WorkerJoined("inline", "", worker))
    dispatch(events.JobSubmitted(job))
    dispatch(events.ClientJoined(job.id, 0, is_owner=True, takes_output=True))
    while True:
        match pending.popleft():
            case commands.CheckInputs(_, name):
                dispatch(events.InputsChecked(job.id, name, InputVisibility(())))
            case commands.StartAttempt(_, assignment):
                host.show_progress(progress_of(job))
                tell = functools.partial(advance, assignment.attempt)
                dispatch(
                    events.AttemptEnded(assignment.attempt, host.run_attempt(assignment, tell))
                )
            case commands.DropOutputs(_, attempts):
                for attempt in attempts:
                    host.drop_output(attempt)
            case commands.SendCommitRequest(request=commit_request):
                dispatch(host.commit(commit_request))
            case commands.Archive(_, ended):
                return _with_rejects_saved(job, ended.report)
            case command if answer := answer_without_store(command):
                dispatch(answer)


def _with_rejects_saved(job: Job, report: Report) -> Report:
    if not report.rejected:
        return report
    store = Store()
    store.save_rejects(job.id, rejects_of(job))
    return replace(report, rejects=store.place_of("rejects", job.id))
