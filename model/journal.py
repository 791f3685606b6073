"""What a job's journal records: the decisions that may not be made twice.

These messages are stored, with all that they hold. A field that is added needs a default, and any
other change needs a new version and a migration. tests/fixtures/store guards that.
"""

from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.plan import Plan, Split
from cartwheel.model.execution.portions import Portion
from cartwheel.model.execution.results import TaskOutput
from cartwheel.model.execution.tasks import AttemptId, KeyRange
from cartwheel.model.job.request import JobRequest
from cartwheel.model.reporting.history import AttemptRecord
from cartwheel.model.reporting.job_events import JobEvent
from cartwheel.model.reporting.report import Report
from cartwheel.model.wire import stored_message

JOURNAL_VERSION = 2


@stored_message("Submitted")
class Submitted:
    """A job was submitted or, after the first, resumed. Its `--env` values are encrypted."""

    request: JobRequest
    at: float
    encrypted_env: bytes = b""


@stored_message("Planned")
class Planned:
    """A round was planned. After a resume, `redone` stages start anew, and later rounds go."""

    plan: Plan
    redone: tuple[int, ...] = ()


@stored_message("Divided")
class StagePartitioned:
    """A stage that follows others, or that reuses work, was divided into its tasks."""

    stage: int
    tasks: int
    ranges: tuple[KeyRange, ...]
    # Kept work may call for other splits than the plan's, and for several tasks to a split or run.
    splits: tuple[Split, ...] = ()
    portions: tuple[tuple[int, Portion], ...] = ()
    # Why no kept work was found, if that is not because of its input
    why_run: str = ""


@stored_message("Won")
class TaskCompleted:
    output: TaskOutput


@stored_message("Collected")
class Collected:
    """A round's pairs were collected, which ends it."""


@stored_message("CommitBegun")
class CommitBegun:
    """The job's parts are about to be committed. If they are, this is its report."""

    report: Report


@stored_message("Ended")
class Ended:
    """The job has ended. `culprit` is the attempt that failed it."""

    report: Report
    culprit: AttemptId | None
    fault: Fault | None = None


@stored_message("MasterAlive")
class MasterAlive:
    """The master was still up, which tells a successor when its absence began."""

    at: float


@stored_message("Sealed")
class EncryptedEntry:
    """Another entry, encrypted: its keys, rows or counters may hold an `--env` value."""

    token: str


Entry = (
    Submitted
    | Planned
    | StagePartitioned
    | TaskCompleted
    | Collected
    | AttemptRecord
    | JobEvent
    | MasterAlive
    | CommitBegun
    | Ended
    | EncryptedEntry
)
