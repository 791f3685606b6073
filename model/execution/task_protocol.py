"""The messages between a worker and its task processes."""

from cartwheel.model.execution.tasks import Assignment, RunRef
from cartwheel.model.wire import message


@message
class ProcessSettings:
    """What a task process is told on its command line."""

    # How long a task may stand still before it counts as stuck
    stuck_s: float


@message
class Slice:
    """Whole blocks of a run, in a local file."""

    run: RunRef
    path: str
    start: int
    end: int


@message
class LocalAssignment:
    """An assignment as a task process gets it, with all that it reads on the local disk."""

    assignment: Assignment
    slices: tuple[Slice, ...]
    output: str
    scratch: str

    @property
    def crash_marker(self) -> str:
        return f"{self.scratch}/trail"


@message
class BlockFetched:
    path: str


@message
class Printed:
    text: bytes


@message
class ProcessReady:
    protocol: int
