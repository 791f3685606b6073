"""What the scheduler is told, and what it asks for in return."""

from dataclasses import dataclass

from cartwheel.master.scheduler.job_state import Job
from cartwheel.model.execution.commit import Delivery
from cartwheel.model.execution.failures import Failure, Outcome
from cartwheel.model.execution.journal import Ended, Entry
from cartwheel.model.execution.tasks import Assignment, AttemptId, WorkerInfo
from cartwheel.model.job.inputs import Sight


@dataclass(frozen=True)
class Tick:
    now: float


@dataclass(frozen=True)
class WorkerJoined:
    """A worker that comes back after it was lost joins anew, running nothing."""

    worker: str
    address: str
    info: WorkerInfo


@dataclass(frozen=True)
class WorkerDraining:
    worker: str


@dataclass(frozen=True)
class WorkerLost:
    worker: str


@dataclass(frozen=True)
class WorkerSurveyed:
    job: str
    worker: str
    sight: Sight


@dataclass(frozen=True)
class JobSubmitted:
    """A new job, or one that was recovered from its journal."""

    job: Job


@dataclass(frozen=True)
class JobCancelled:
    job: str
    reason: str


@dataclass(frozen=True)
class ClientsChanged:
    """While its output is being published, a job counts as having a client."""

    job: str
    has_client: bool


@dataclass(frozen=True)
class AttemptAdvanced:
    attempt: AttemptId
    fraction: float
    is_stuck: bool = False
    is_staging: bool = False


@dataclass(frozen=True)
class AttemptEnded:
    attempt: AttemptId
    outcome: Outcome


@dataclass(frozen=True)
class CommitEnded:
    job: str
    failure: Failure | None


Event = (
    Tick
    | WorkerJoined
    | WorkerDraining
    | WorkerLost
    | WorkerSurveyed
    | JobSubmitted
    | JobCancelled
    | ClientsChanged
    | AttemptAdvanced
    | AttemptEnded
    | CommitEnded
)


@dataclass(frozen=True)
class Survey:
    job: str
    worker: str


@dataclass(frozen=True)
class StartAttempt:
    worker: str
    assignment: Assignment
    is_backup: bool


@dataclass(frozen=True)
class StopAttempt:
    attempt: AttemptId
    cause: str


@dataclass(frozen=True)
class DropOutputs:
    worker: str
    attempts: tuple[AttemptId, ...]


@dataclass(frozen=True)
class Dismiss:
    """Nothing needs this draining worker any more."""

    worker: str


@dataclass(frozen=True)
class Record:
    """Work may go on before this is stored: if it is lost, so is every entry that builds on it."""

    job: str
    entry: Entry


@dataclass(frozen=True)
class Commit:
    """Unlike other work, this must wait until the journal is stored."""

    job: str
    delivery: Delivery


@dataclass(frozen=True)
class Finish:
    """The scheduler has forgotten the job. Its report lacks only times and places."""

    job: str
    ended: Ended


Command = Survey | StartAttempt | StopAttempt | DropOutputs | Dismiss | Record | Commit | Finish
