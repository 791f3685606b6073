"""What a client may ask about jobs, workers and plugins."""

from cartwheel.model.execution.tasks import Assignment
from cartwheel.model.job.request import JobRequest
from cartwheel.model.reporting.history import JobHistory
from cartwheel.model.reporting.registry import PluginVersion
from cartwheel.model.reporting.report import Progress, Report, Status
from cartwheel.model.wire import message


@message
class Following:
    """A follower that `takes` the output gets it if the job's own client is not there."""

    job: str
    takes_output: bool
    is_owner: bool

    @property
    def takes(self) -> bool:
        return self.takes_output


@message
class JobSearch:
    """Newest first. `text` is looked for in the id, name and status."""

    text: str = ""
    skip: int = 0
    limit: int = 20


@message
class JobLine:
    job_id: str
    name: str
    status: Status
    submitted: float
    duration: float
    progress: Progress | None = None


@message
class JobList:
    lines: tuple[JobLine, ...]
    has_more: bool


@message
class JobDetails:
    """The `request` is known while the job runs, and for as long as it can be resumed."""

    request: JobRequest | None
    report: Report | None


@message
class FailedTask:
    request: JobRequest
    assignment: Assignment


@message
class JobView:
    """A job that is under way has a report of how far it has come."""

    report: Report
    history: JobHistory
    progress: Progress | None = None


@message
class RunningTask:
    job_id: str
    job_name: str
    task: str
    fraction: float


@message
class WorkerStatus:
    """`health` is healthy, resting or draining. It `is_needed` for its tasks or for its runs."""

    name: str
    address: str
    health: str
    slots: int
    busy_slots: int
    pythons: tuple[str, ...]
    disk_free: int
    disk_size: int
    tasks: tuple[RunningTask, ...]
    is_needed: bool


@message
class ClusterStatus:
    """`problems` says why the worker at each of these addresses cannot be used.

    `backlog` is how many slots the jobs could use now.
    """

    running_jobs: int
    queued_jobs: int
    workers: tuple[WorkerStatus, ...]
    problems: dict[str, str]
    backlog: int = 0


@message
class Plugins:
    latest: tuple[PluginVersion, ...]
