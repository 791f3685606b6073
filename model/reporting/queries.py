"""What a client may ask about jobs, workers and plugins."""

from cartwheel.model.execution.membership import WorkerHealth
from cartwheel.model.execution.tasks import Assignment
from cartwheel.model.job.request import JobRequest
from cartwheel.model.job.resources import Needs
from cartwheel.model.reporting.history import JobHistory
from cartwheel.model.reporting.job_line import JobLine
from cartwheel.model.reporting.registry import PluginVersion
from cartwheel.model.reporting.report import Progress, Report
from cartwheel.model.wire import message


@message
class Following:
    """Asks to follow a job. One that `takes_output` gets it if the job's owner is not there."""

    job: str
    takes_output: bool
    is_owner: bool


@message
class Period:
    """The times in [start, end), which a `phrase` of a search stands for."""

    phrase: str
    start: float
    end: float


@message
class JobSearch:
    """Asks for a page of jobs, the latest to be submitted or resumed first.

    Each has every word of `text` in its id, name or status. In place of the words of one of the
    `periods`, it may have been submitted then.
    """

    text: str = ""
    skip: int = 0
    limit: int = 20
    periods: tuple[Period, ...] = ()


@message
class JobList:
    lines: tuple[JobLine, ...]
    has_more: bool


@message
class JobDetails:
    """The `request` is known while the job runs, and for as long as it can be resumed."""

    request: JobRequest | None
    report: Report | None
    # The `--cluster` of a job that ran on Slurm, which shares the store of `local`
    slurm_cluster: str = ""


@message
class FailedTask:
    request: JobRequest
    assignment: Assignment


@message
class JobView:
    """What a job's page shows. The report of a job under way says how far it has come.

    Its `duration` is all the job's time under way, as in a `JobLine`.
    """

    report: Report
    history: JobHistory
    progress: Progress | None = None
    # None if it cannot be resumed now
    resumable_until: float | None = None
    # The `--cluster` that a resume needs, if the job ran on Slurm
    resume_cluster: str = ""
    # Whether the task that failed it is still there for `replay`
    can_replay: bool = False


@message
class RunningTask:
    job_id: str
    job_name: str
    task: str
    fraction: float


@message
class WorkerStatus:
    """A worker as it is now. It `is_needed` while it runs tasks or holds runs."""

    name: str
    address: str
    health: WorkerHealth
    slots: int
    busy_slots: int
    pythons: tuple[str, ...]
    disk_free: int
    disk_size: int
    tasks: tuple[RunningTask, ...]
    is_needed: bool
    gpus: tuple[str, ...] = ()
    # The bytes that its tasks may reserve
    memory: int = 0
    # Whether it has finished work of a job that may yet be resumed or recovered
    keeps_work: bool = False
    # How much of each GPU is its own
    gpu_share: float = 1
    # What its running tasks hold
    reserved_gpus: float = 0
    reserved_memory: int = 0


@message
class LostWorker:
    """A worker that stopped answering without warning, and has not come back."""

    name: str
    address: str
    at: float


@message
class Backlog:
    """How many tasks with these needs the jobs could run now, those that are running included."""

    needs: Needs
    tasks: int


@message
class ClusterStatus:
    """The cluster as it is now. `problems` says why the workers at some addresses are unusable."""

    running_jobs: int
    queued_jobs: int
    workers: tuple[WorkerStatus, ...]
    problems: dict[str, str]
    backlog_by_needs: tuple[Backlog, ...] = ()
    # What the stages that have work left reserve, whether or not they can run yet
    planned_needs: tuple[Needs, ...] = ()
    # The latest first. They are not among the `workers` or the `problems`.
    lost_workers: tuple[LostWorker, ...] = ()


@message
class Plugins:
    latest: tuple[PluginVersion, ...]
