"""What the scheduler is told, and what it asks for in return."""

from dataclasses import dataclass

from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.failures import Outcome, TaskFailure
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.job.inputs import InputVisibility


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
class InputsChecked:
    job: str
    worker: str
    sight: InputVisibility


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
    failure: TaskFailure | None


Event = (
    Tick
    | WorkerJoined
    | WorkerDraining
    | WorkerLost
    | InputsChecked
    | JobSubmitted
    | JobCancelled
    | ClientsChanged
    | AttemptAdvanced
    | AttemptEnded
    | CommitEnded
)
