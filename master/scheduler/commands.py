"""What the scheduler asks its shell to do."""

from dataclasses import dataclass

from cartwheel.model.execution.commit import CommitRequest
from cartwheel.model.execution.tasks import Assignment, AttemptId
from cartwheel.model.journal import Ended, Entry


@dataclass(frozen=True)
class CheckInputs:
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
    delivery: CommitRequest


@dataclass(frozen=True)
class Finish:
    """The scheduler has forgotten the job. Its report lacks only times and places."""

    job: str
    ended: Ended


Command = (
    CheckInputs | StartAttempt | StopAttempt | DropOutputs | Dismiss | Record | Commit | Finish
)
