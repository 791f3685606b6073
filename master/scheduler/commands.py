"""What the scheduler asks its shell to do."""

from dataclasses import dataclass

from cartwheel.model.execution.commit import CommitRequest
from cartwheel.model.execution.reuse import KeptQuery
from cartwheel.model.execution.tasks import Assignment, AttemptId, KeptOrder
from cartwheel.model.journal import Ended, Entry
from cartwheel.model.reporting.job_events import LossCause


@dataclass(frozen=True)
class CheckInputs:
    """Ask the worker which of the job's inputs it sees, and which of its outputs it holds."""

    job: str
    worker: str


@dataclass(frozen=True)
class FindKeptWork:
    job: str
    stage: int
    workers: tuple[str, ...]
    query: KeptQuery


@dataclass(frozen=True)
class TakeKeptWork:
    """Each attempt ends as usual, or in KeptWorkMissed."""

    worker: str
    order: KeptOrder


@dataclass(frozen=True)
class StartAttempt:
    worker: str
    assignment: Assignment
    is_backup: bool


@dataclass(frozen=True)
class StopAttempt:
    attempt: AttemptId
    cause: str
    # Whether that is only because its worker has gone
    is_interrupted: bool = False


@dataclass(frozen=True)
class AskToStopEarly:
    """The attempt then ends as usual. Its result may have a rest."""

    worker: str
    attempt: AttemptId


@dataclass(frozen=True)
class DropOutputs:
    worker: str
    attempts: tuple[AttemptId, ...]


@dataclass(frozen=True)
class Dismiss:
    """Let a draining worker go, since nothing needs it any more."""

    worker: str


@dataclass(frozen=True)
class RecordEntry:
    """Append to the journal. Work need not wait: if an entry is lost, so are all later ones."""

    job: str
    entry: Entry


@dataclass(frozen=True)
class NoteLostWork:
    """Tell the job's history that it needs these outputs, which that worker had."""

    worker: str
    attempts: tuple[AttemptId, ...]
    cause: LossCause


@dataclass(frozen=True)
class NoteFoundWork:
    """Tell the job's history that the worker has these outputs, which may have been noted lost."""

    worker: str
    attempts: tuple[AttemptId, ...]


# The rest come from commit.py. To fence is to check that no later master has claimed the store.
# A command that finds one is never answered, so its job goes no further under this master.


@dataclass(frozen=True)
class SyncJournal:
    """Make the journal durable, fence, and see whether this master reaches the staging folder."""

    job: str
    patience_s: float


@dataclass(frozen=True)
class CommitOutput:
    job: str
    request: CommitRequest


@dataclass(frozen=True)
class SendCommitRequest:
    job: str
    client: int
    request: CommitRequest


@dataclass(frozen=True)
class RecordEnd:
    """Append the job's end to its journal, make that durable, and then fence."""

    job: str
    ended: Ended
    patience_s: float


@dataclass(frozen=True)
class AbortCommit:
    """Fence, and then make sure that an output which is not yet committed never will be."""

    job: str


@dataclass(frozen=True)
class Archive:
    """Fence, clean up, store the report, and tell the clients.

    If `staging_is_proof`, the staging folder must stay until the report is stored.
    """

    job: str
    ended: Ended
    staging_is_proof: bool


@dataclass(frozen=True)
class Reopen:
    """Recover an archived job as committed or, if there is no need or no way, acknowledge."""

    job: str


@dataclass(frozen=True)
class AcknowledgeCommit:
    """Answer the clients that have reported a successful commit.

    They drop their proof if the success `is_stored`. If not, they will report it again.
    """

    job: str
    is_stored: bool


CommitCommand = (
    SyncJournal
    | CommitOutput
    | SendCommitRequest
    | RecordEnd
    | AbortCommit
    | Archive
    | Reopen
    | AcknowledgeCommit
)
Command = (
    CheckInputs
    | FindKeptWork
    | TakeKeptWork
    | StartAttempt
    | StopAttempt
    | AskToStopEarly
    | DropOutputs
    | Dismiss
    | RecordEntry
    | NoteLostWork
    | NoteFoundWork
    | CommitCommand
)
