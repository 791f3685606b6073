"""What is stored of a job beside its report, and how such records are read back."""

import json
from typing import Literal, TypeVar

from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest, too_new
from cartwheel.model.execution.faults import Fault
from cartwheel.model.job.request import JobRequest
from cartwheel.model.migrations import decode_stored
from cartwheel.model.reporting.job_events import JobEvent
from cartwheel.model.reporting.skew import StageSkew

HISTORY_VERSION = 2

T = TypeVar("T")

AttemptOutcome = Literal[
    "running",
    "won",
    "failed",
    # The master stopped it.
    "stopped",
    # Its worker or its master went away while it ran.
    "interrupted",
    # It had won, but its output was gone when the job needed it.
    "lost",
    # It had finished, but the job has another result for its task, or no use for one.
    "discarded",
]


@wire.stored_message("Tried")
class AttemptRecord:
    """One attempt, by the master's clock."""

    name: str
    stage: int
    task: int
    worker: str
    started: float
    ended: float
    outcome: AttemptOutcome
    is_backup: bool
    why: str = ""
    bytes_in: int = 0
    records_in: int = 0
    # As it was then. Earlier releases recorded none.
    stage_name: str = ""
    # Whether it stopped early and left its rest to new tasks, or only took kept work
    has_handed_back: bool = False
    is_reused: bool = False


@wire.stored_message("JobHistory")
class JobHistory:
    """How a job was submitted, and how it ran.

    The `request` lacks its lists of files and its `--env` values. `parts` has the size and checksum
    of each, if they were joined into one file. `attempts` are those of the driver and of the stages
    that the job has now, and `dropped_attempts` those of any further stages that it once had.
    """

    request: JobRequest
    input_files: int
    input_bytes: int
    parents: tuple[tuple[int, ...], ...]
    attempts: tuple[AttemptRecord, ...]
    parts: tuple[tuple[int, int], ...] = ()
    first_rejects: tuple[tuple[str, str, str], ...] = ()
    had_stream: bool = False
    skews: tuple[StageSkew, ...] = ()
    format_version: int = HISTORY_VERSION
    dropped_attempts: tuple[AttemptRecord, ...] = ()
    # The latest, in order, and how many came before those
    events: tuple[JobEvent, ...] = ()
    events_left_out: int = 0
    # Earlier releases recorded none of these.
    first_submitted: float = 0
    has_failed_task: bool = False
    fault: Fault | None = None


def decode_record(data: bytes, expected: type[T], what: str) -> T:
    try:
        version = json.loads(data)["format_version"]
        if version > HISTORY_VERSION:
            raise too_new(what, version, HISTORY_VERSION)
        return decode_stored(data, expected)
    except wire.UnknownMessage as unknown:
        raise from_a_later_version(what, version, unknown) from None
    except (ValueError, KeyError, TypeError):
        raise InvalidRequest(f"{what} is damaged") from None


def from_a_later_version(what: str, version: int, unknown: object) -> InvalidRequest:
    return InvalidRequest(
        f"{what} has format version {version}, but also {unknown}, which this Cartwheel does not "
        "know. A later version wrote it, and it is left as it is. Upgrade Cartwheel"
    )
