"""Why an attempt failed. Each kind has its own remedy."""

from cartwheel.model.execution.faults import Fault
from cartwheel.model.execution.plan import Plan
from cartwheel.model.execution.results import TaskResult
from cartwheel.model.execution.tasks import RunRef
from cartwheel.model.limits import LIMITS, MiB
from cartwheel.model.wire import message

TOO_MUCH_TO_COLLECT = (
    f"collect() brings at most {LIMITS.collected_bytes // MiB} MiB of pairs. "
    "Reduce them first, give it a limit, or join them and do not collect"
)


def too_many_counters(limit: int) -> str:
    return (
        f"a job may have at most {limit:,} counters. "
        "To count by something in the data, emit it as a key"
    )


@message
class JobRejected:
    """The job cannot start as it was submitted."""

    message: str
    fault: Fault | None = None


@message
class JobError:
    """The user's code or data is at fault, so another try would end the same way."""

    message: str
    fault: Fault | None = None


@message
class RunsLost:
    """Some runs cannot be read. That is not the reader's fault, and their tasks are redone."""

    message: str
    runs: tuple[RunRef, ...]


@message
class Crash:
    """The process died or its machine let it down: try again, elsewhere if possible.

    If it `is_of_process`, that may be the task's fault. Anything else is its worker's.
    """

    message: str
    is_of_process: bool = False
    last_printed: str = ""
    # Its worker had been told to stop. Slurm and systemd send that signal to the tasks too.
    is_of_leaving: bool = False

    @property
    def details(self) -> str:
        """The message, followed by what the process printed before it died."""
        if self.last_printed:
            return f"{self.message}. It last printed:\n{self.last_printed}"
        return self.message


TaskFailure = JobRejected | JobError | RunsLost | Crash
Outcome = Plan | TaskResult | TaskFailure


class TaskFailureError(Exception):
    """Carries a failure from where it is found to where it is reported."""

    def __init__(self, failure: TaskFailure) -> None:
        super().__init__(failure.message)
        self.failure = failure
