"""A finished job's parts, on their way to its output."""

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
        """In the staging folder."""
        return str(self.run.attempt)


@message
class OutputParts:
    """A job's only output has no name."""

    name: str
    columns: tuple[str, ...]
    parts: tuple[Part, ...]


@message
class CommitRequest:
    """Of two that publish one job, the one from the later `epoch` shuts the other out."""

    outputs: tuple[OutputParts, ...]
    epoch: int

    def parts(self) -> Iterator[Part]:
        return (part for output in self.outputs for part in output.parts)


@message
class CommitResult:
    """A client's word on a delivery. It declines one when it is interrupted."""

    job: str
    failure: TaskFailure | None
    is_declined: bool = False


@message
class Unrecorded:
    """The store could not take the job's success, so its staging folder is the only proof."""
