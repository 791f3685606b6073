"""Decides how a job's output is committed, and how the job ends.

    RUNNING -> FENCING -> MASTER_COMMITS
                       -> AWAITING_CLIENT <-> CLIENT_COMMITS

Lost parts lead back to RUNNING. A job that ends, for whatever reason, goes on:

    RECORDING_END -> ABORTING (unless it succeeded) -> ARCHIVING -> ARCHIVED
                                                                <-> AWAITING_STORE

If the output is ever found committed, the job has succeeded, even if another end has been recorded.
The master does one thing at a time for each job.
"""

from collections.abc import Callable
from enum import Enum, auto

from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.ending import JobEnds
from cartwheel.master.scheduler.report import report_of
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.commit import CommitRequest, CommitResult
from cartwheel.model.execution.failures import RunsLost, TaskFailure
from cartwheel.model.execution.faults import Fault
from cartwheel.model.journal import Ended
from cartwheel.model.limits import LIMITS, Policy


class Step(Enum):
    RUNNING = auto()
    FENCING = auto()
    MASTER_COMMITS = auto()
    AWAITING_CLIENT = auto()
    CLIENT_COMMITS = auto()
    RECORDING_END = auto()
    ABORTING = auto()
    ARCHIVING = auto()
    AWAITING_STORE = auto()
    ARCHIVED = auto()


class JobCommit:
    """Follows one job from its submission until it is archived."""

    def __init__(
        self, job: Job, now: float, policy: Policy, emit: Callable[[commands.Command], None]
    ) -> None:
        self.job = job
        self.step = Step.RUNNING
        self._now = now
        self._policy = policy
        self._emit = emit
        # Without a destination, a client takes the rows, and nothing lasting is committed.
        self._has_destination = job.request.purpose == "run" and job.request.destination is not None
        self._clients: dict[int, events.ClientJoined] = {}
        self._alone_since: float | None = now
        # A new master answers no client until it has recovered every job.
        self.can_be_followed = True
        self._request = CommitRequest((), 0)
        self._committing_client: int | None = None
        # A commit cannot be called back, so a cancel waits to see whether it goes through.
        self._cancel_reason: str | None = None
        self._is_committed = False
        # A client left while it was committing, and no client has reported since.
        self._is_in_doubt = False
        self._ended: Ended | None = None
        self._is_recorded = False
        self._is_aborted = False
        # How long a full store may hold up the report
        self._patience_s = min(LIMITS.stop_s, policy.no_store_s)

    def begin(self, request: CommitRequest) -> None:
        """Start to commit. First, any successor must be sure to find the same winners."""
        self._request = request
        self._alone_since = None
        self._enter(Step.FENCING, commands.SyncJournal(self.job.id, self._policy.no_store_s))

    def recover(self, found: events.JobRecovered) -> None:
        """Go on from where another master stopped. May raise JobEnds.

        A commit that was only begun needs nothing here. The job comes to commit again, with the
        same parts, and the later epoch shuts the earlier committer out.
        """
        self._is_committed = found.is_committed
        self.can_be_followed = False
        self._alone_since = None
        if found.is_over:
            self._patience_s = 0  # the server starts only once such jobs are archived
        if found.ended and found.is_recorded:
            self._ended = found.ended
            self._is_recorded = True
            self._conclude()
        elif found.ended:
            self._record(found.ended)
        elif found.is_committed:
            raise JobEnds("succeeded", None)
        elif found.obstacle:
            raise JobEnds("failed", found.obstacle, fault=Fault("cluster"))

    def end(self, end: JobEnds) -> None:
        """End the job, whose attempts have been stopped."""
        error = end.error
        if error and self._is_in_doubt:
            error += ". Its client was publishing, and may have finished"
        self._record(Ended(report_of(self.job, end.status, error), end.culprit, end.fault))

    def handle(self, event: events.CommitEvent | events.Tick) -> RunsLost | None:
        """Take the next step, and return any parts that must be made again. May raise JobEnds."""
        if self._ended is not None:
            self._handle_after_end(event)
            return None
        lost = self._handle_before_end(event)
        if self.step in (Step.RUNNING, Step.AWAITING_CLIENT):
            self._end_if_cancelled_or_abandoned()
        if self.step is Step.AWAITING_CLIENT:
            self._offer_to_a_client()
        return lost

    def _handle_before_end(self, event: events.CommitEvent | events.Tick) -> RunsLost | None:
        match event:
            case events.Tick(now):
                self._now = now
            case events.JobCancelled(_, reason):
                self._cancel_reason = reason
            case events.ClientJoined(_, client):
                self._clients[client] = event
                self._alone_since = None
            case events.ClientLeft(_, client):
                self._clients.pop(client, None)
                if self.step is Step.CLIENT_COMMITS and client == self._committing_client:
                    self._is_in_doubt = self._has_destination
                    self.step = Step.AWAITING_CLIENT
            case CommitResult():
                return self._take_client_result(event)
            case _ if self._is_committed:  # a client reported a commit during this step
                raise JobEnds("succeeded", None)
            case events.JournalSynced(_, error) if error is not None:
                trouble = f"the master cannot write to its store ({error})"
                raise JobEnds("failed", trouble, fault=Fault("cluster"))
            case events.JournalSynced(reaches_staging=True):
                self._enter(Step.MASTER_COMMITS, commands.CommitOutput(self.job.id, self._request))
            case events.JournalSynced():
                self.step = Step.AWAITING_CLIENT
            case events.CommitEnded(_, failure):
                return self._finish_commit(failure)
        return None

    def _take_client_result(self, result: CommitResult) -> RunsLost | None:
        """Take in a client's result. One that was frozen or killed may bring it very late."""
        if self.step is Step.CLIENT_COMMITS:
            self._is_in_doubt = False
            if result.is_declined:
                raise JobEnds("cancelled", "it was interrupted")
            return self._finish_commit(result.failure)
        self._note_late_success(result)
        if self._is_committed and self.step in (Step.RUNNING, Step.AWAITING_CLIENT):
            raise JobEnds("succeeded", None)
        return None

    def _note_late_success(self, result: CommitResult) -> None:
        if result.has_succeeded and self._has_destination:
            self._is_committed = True
        elif result.has_succeeded:
            self._emit(commands.AcknowledgeCommit(self.job.id, is_stored=False))

    def _finish_commit(self, failure: TaskFailure | None) -> RunsLost:
        if failure is None:
            raise JobEnds("succeeded", None)
        if not isinstance(failure, RunsLost):
            raise JobEnds("failed", failure.message, fault=Fault("cluster"))
        self.step = Step.RUNNING
        return failure

    def _end_if_cancelled_or_abandoned(self) -> None:
        if self._cancel_reason is not None:
            raise JobEnds("cancelled", self._cancel_reason)
        if self._clients or not self.can_be_followed:
            return
        if self._alone_since is None:
            self._alone_since = self._now
        alone_s = self._now - self._alone_since
        if alone_s >= self._policy.no_client_s and not self.job.request.is_detached:
            raise JobEnds("cancelled", "its client went away")
        if alone_s >= LIMITS.resumable_s and self.step is Step.AWAITING_CLIENT:
            raise JobEnds("cancelled", "nobody came for its output")

    def _offer_to_a_client(self) -> None:
        """Send the request to the job's owner or, without one, to any client that can take it."""
        if takers := [client for client in self._clients.values() if client.takes_output]:
            chosen = max(takers, key=lambda client: client.is_owner).client
            self._committing_client = chosen
            offer = commands.SendCommitRequest(self.job.id, chosen, self._request)
            self._enter(Step.CLIENT_COMMITS, offer)

    def _handle_after_end(self, event: events.CommitEvent | events.Tick) -> None:
        match event:
            case events.EndRecorded(_, ended, is_recorded):
                self._ended = ended
                self._is_recorded = is_recorded
                self._conclude()
            case events.CommitAborted(_, was_committed):
                self._is_aborted = True
                self._is_committed |= was_committed
                self._conclude()
            case events.JobArchived(_, is_stored):
                self.step = Step.ARCHIVED if is_stored else Step.AWAITING_STORE
                if self._has_succeeded:
                    self._emit(commands.AcknowledgeCommit(self.job.id, is_stored))
                elif self._is_committed and is_stored:  # a client reported one meanwhile
                    self._emit(commands.Reopen(self.job.id))
            case events.Tick() if self.step is Step.AWAITING_STORE:
                self._conclude()
            case CommitResult():
                self._note_late_success(event)

    @property
    def _has_succeeded(self) -> bool:
        return self._ended is not None and self._ended.report.status == "succeeded"

    def _record(self, ended: Ended) -> None:
        self._ended = ended
        self._enter(Step.RECORDING_END, commands.RecordEnd(self.job.id, ended, self._patience_s))

    def _conclude(self) -> None:
        """Take the next step after the end has been recorded.

        Aborting comes after that, since a successor that has not seen the end may be committing.
        """
        assert self._ended is not None
        if self._is_committed and not self._has_succeeded:
            self._record(Ended(report_of(self.job, "succeeded", None), None))
        elif self._has_destination and not self._has_succeeded and not self._is_aborted:
            self._enter(Step.ABORTING, commands.AbortCommit(self.job.id))
        else:
            staging_is_proof = self._has_succeeded and not self._is_recorded
            self._enter(
                Step.ARCHIVING, commands.Archive(self.job.id, self._ended, staging_is_proof)
            )

    def _enter(self, step: Step, command: commands.Command) -> None:
        self.step = step
        self._emit(command)


def answer_without_store(command: commands.Command) -> events.Event | None:
    """Answer as a shell that stores nothing, and leaves every output to its client."""
    match command:
        case commands.SyncJournal(job):
            return events.JournalSynced(job, None, reaches_staging=False)
        case commands.RecordEnd(job, ended):
            return events.EndRecorded(job, ended, is_recorded=True)
        case commands.AbortCommit(job):
            return events.CommitAborted(job, was_committed=False)
    return None
