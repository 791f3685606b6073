"""The messages with which a finished job's parts are committed as its output."""

from collections.abc import Iterator

from cartwheel.model.execution.failures import TaskFailure
from cartwheel.model.execution.tasks import RunRef
from cartwheel.model.wire import message


@message
class Part:
    run: RunRef
    size: int
    checksum: int
    rows: int

    @property
    def name(self) -> str:
        """The name of its file in the staging folder."""
        return str(self.run.attempt)


@message
class OutputParts:
    """The parts of one output, in order. A job's only output has no name."""

    name: str
    columns: tuple[str, ...]
    parts: tuple[Part, ...]


@message
class CommitRequest:
    """Asks for a job's output to be committed. A later `epoch` shuts out an earlier one."""

    outputs: tuple[OutputParts, ...]
    epoch: int

    def parts(self) -> Iterator[Part]:
        return (part for output in self.outputs for part in output.parts)


@message
class CommitResult:
    """A client's answer to a CommitRequest. It declines one when it is interrupted."""

    job: str
    failure: TaskFailure | None
    is_declined: bool = False

    @property
    def has_succeeded(self) -> bool:
        return self.failure is None and not self.is_declined


@message
class Unrecorded:
    """The store could not take the job's success, so its staging folder is the only proof."""
