"""What the scheduler is told."""

from dataclasses import dataclass

from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.commit import CommitResult
from cartwheel.model.execution.failures import Outcome, TaskFailure
from cartwheel.model.execution.membership import Outlook, WorkerInfo
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.reuse import KeptAnswer
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.job.inputs import InputVisibility
from cartwheel.model.journal import Ended
from cartwheel.model.reporting.job_events import Departure


@dataclass(frozen=True)
class Tick:
    now: float


@dataclass(frozen=True)
class WorkerJoined:
    """A worker has attached. One that comes back after it was lost joins anew, running nothing."""

    worker: str
    address: str
    info: WorkerInfo


@dataclass(frozen=True)
class WorkerDraining:
    worker: str


@dataclass(frozen=True)
class WorkerRetired:
    worker: str


@dataclass(frozen=True)
class WorkerLost:
    """A worker's connection has ended. How it did changes only what the jobs' histories say."""

    worker: str
    departure: Departure = "lost"


@dataclass(frozen=True)
class OutlookChanged:
    outlook: Outlook


@dataclass(frozen=True)
class WorkersGathered:
    """The workers have had time to attach to this master, so its recovered jobs may go on."""


@dataclass(frozen=True)
class JobSubmitted:
    """A job is new, or has been resumed."""

    job: Job


@dataclass(frozen=True)
class JobRecovered:
    """A job has been read back from the store, with what was found out about its end."""

    job: Job
    ended: Ended | None = None
    # Whether `ended` is in the journal
    is_recorded: bool = False
    # Why the job cannot go on under this master
    obstacle: str | None = None
    is_committed: bool = False

    @property
    def is_over(self) -> bool:
        return bool(self.ended or self.obstacle or self.is_committed)


@dataclass(frozen=True)
class InputsChecked:
    job: str
    worker: str
    visibility: InputVisibility


@dataclass(frozen=True)
class KeptWorkFound:
    """Answers FindKeptWork, by worker. One that did not answer is left out."""

    job: str
    stage: int
    answers: dict[str, KeptAnswer]


@dataclass(frozen=True)
class KeptWorkMissed:
    attempt: AttemptId


@dataclass(frozen=True)
class AttemptAdvanced:
    attempt: AttemptId
    progress: TaskProgress


@dataclass(frozen=True)
class AttemptEnded:
    attempt: AttemptId
    outcome: Outcome


# The rest are for commit.py.


@dataclass(frozen=True)
class JobCancelled:
    job: str
    reason: str


@dataclass(frozen=True)
class ClientJoined:
    """A client follows the job. Its owner is the one that submitted it."""

    job: str
    client: int
    is_owner: bool
    takes_output: bool


@dataclass(frozen=True)
class ClientLeft:
    job: str
    client: int


@dataclass(frozen=True)
class JournalSynced:
    """Answers SyncJournal. An `error` says why the store could not be written."""

    job: str
    error: str | None
    reaches_staging: bool


@dataclass(frozen=True)
class CommitEnded:
    """Answers CommitOutput. A client's answer is a CommitResult, which may come at any time."""

    job: str
    failure: TaskFailure | None


@dataclass(frozen=True)
class EndRecorded:
    """Answers RecordEnd. The report now has its times. A full store may not have taken it."""

    job: str
    ended: Ended
    is_recorded: bool


@dataclass(frozen=True)
class CommitAborted:
    job: str
    was_committed: bool


@dataclass(frozen=True)
class JobArchived:
    job: str
    is_stored: bool


CommitEvent = (
    JobCancelled
    | ClientJoined
    | ClientLeft
    | JournalSynced
    | CommitEnded
    | CommitResult
    | EndRecorded
    | CommitAborted
    | JobArchived
)
Event = (
    Tick
    | WorkerJoined
    | WorkerDraining
    | WorkerRetired
    | WorkerLost
    | OutlookChanged
    | WorkersGathered
    | JobSubmitted
    | JobRecovered
    | InputsChecked
    | KeptWorkFound
    | KeptWorkMissed
    | AttemptAdvanced
    | AttemptEnded
    | CommitEvent
)
