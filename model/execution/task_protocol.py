"""The messages between a task process and its host."""

import struct

from cartwheel.model.execution.tasks import Assignment, RunRef
from cartwheel.model.wire import message

# A fork server sends a fork's process id, and later its exit status.
FORK_NEWS = struct.Struct("i")


@message
class ProcessSettings:
    """How a task process is run."""

    # How long a task may stand still before it counts as stuck
    stuck_s: float
    memory_bytes: int | None
    # Whether it shares its host's stdin, stdout and stderr, as in `cartwheel replay`
    has_terminal: bool = False
    # Whether a failure starts pdb
    debugs: bool = False
    # The GPUs of its worker, if those are known
    gpus: tuple[str, ...] | None = None


@message
class ForkRequest:
    """It comes with the descriptors for the fork's news, and its socket, output and lifeline."""

    python: str
    folder: str
    env: dict[str, str]
    settings: ProcessSettings


@message
class Slice:
    """The whole blocks of a run that cover a task's keys, as a span of a local file.

    If the file `is_whole_run`, the task searches it for that span. Its worker has only one core's
    time, for searches that number maps times reducers.
    """

    run: RunRef
    path: str
    start: int = 0
    end: int = 0
    is_whole_run: bool = False


@message
class LocalAssignment:
    """An assignment as a task process gets it, with all that it reads on the local disk."""

    assignment: Assignment
    slices: tuple[Slice, ...]
    output: str
    scratch: str

    @property
    def crash_marker(self) -> str:
        return f"{self.scratch}/crash-marker"


@message
class BlockFetched:
    path: str


@message
class Printed:
    text: bytes


@message
class ProcessReady:
    protocol: int
