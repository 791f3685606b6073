"""The messages with which a finished job's parts are committed as its output."""

from collections.abc import Iterator

from cartwheel.model.execution.failures import TaskFailure
from cartwheel.model.execution.results import PackedPart, TaskOutput
from cartwheel.model.execution.tasks import RunRef
from cartwheel.model.limits import LIMITS
from cartwheel.model.wire import message

TOO_MANY_PARTS = (
    f"an output may have at most {LIMITS.output_parts:,} parts. Give a larger --part-rows"
)


@message
class Part:
    run: RunRef
    size: int
    checksum: int
    rows: int
    # What the committer is to unpack from it, unless it is one part as it is
    packed: tuple[PackedPart, ...] | None = None

    @classmethod
    def of(cls, output: TaskOutput) -> "Part":
        result = output.result
        return cls(output.run, result.size, result.checksum, result.records_out, result.packed)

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
    # For a partitioned table, as in `Table`
    schema: str = ""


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
