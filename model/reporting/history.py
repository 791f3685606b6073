"""What is stored of a job beside its report, and how such records are read back."""

import json
from typing import Literal, TypeVar

from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest, too_new
from cartwheel.model.job.request import JobRequest
from cartwheel.model.migrations import decode_stored

HISTORY_VERSION = 2

T = TypeVar("T")


@wire.stored_message("Tried")
class AttemptRecord:
    """One attempt, by the master's clock."""

    name: str
    stage: int
    task: int
    worker: str
    started: float
    ended: float
    outcome: Literal["won", "failed", "stopped", "running"]
    is_backup: bool
    why: str = ""
    bytes_in: int = 0
    records_in: int = 0

    @property
    def is_unusual(self) -> bool:
        return self.is_backup or self.outcome in ("failed", "stopped")


@wire.stored_message("JobHistory")
class JobHistory:
    """How a job was submitted, and how it ran.

    The `request` lacks its lists of files and its `--env` values. `parts` has the size and checksum
    of each, if they were joined into one file.
    """

    request: JobRequest
    input_files: int
    input_bytes: int
    parents: tuple[tuple[int, ...], ...]
    attempts: tuple[AttemptRecord, ...]
    parts: tuple[tuple[int, int], ...] = ()
    first_rejects: tuple[tuple[str, str, str], ...] = ()
    had_stream: bool = False
    format_version: int = HISTORY_VERSION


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
