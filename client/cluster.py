"""What a client needs of a cluster, whichever kind it is."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from cartwheel.client.packaging.source_files import Files
from cartwheel.client.summary import Spool
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model.errors import CartwheelError
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.job.request import JobRequest
from cartwheel.model.reporting.report import Accepted, Progress, Report, Transfer

if TYPE_CHECKING:
    from cartwheel.client.rpc.master_client import MasterClient

if TYPE_CHECKING:
    pass

Update = Accepted | Progress | Transfer
Listener = Callable[[Update], None]


@dataclass(frozen=True)
class PreparedJob:
    """`origins` gives the user's file for each member of the plugin's wheel, where there is one."""

    request: JobRequest
    wheel_cache: WheelCache
    origins: Files | None


class Connection(Protocol):
    def describe(self) -> ClusterInfo | None:
        """None if jobs run in this very interpreter, with the packages that it has."""

    def run(self, job: PreparedJob, listener: Listener, spool: Spool | None = None) -> Report: ...


class Cluster:
    name: str
    # Whether its jobs and its store outlive this client
    is_lasting = True
    # Whether the user's code runs in this very process
    is_inline = False

    def warm_up(self) -> None:
        """Begin what a job will wait for, without waiting."""

    def connect(self) -> AbstractContextManager[Connection]:
        raise NotImplementedError

    def session(self, job: str | None = None) -> AbstractContextManager["MasterClient"]:
        """With the master that has the job."""
        raise NotImplementedError

    def close(self) -> None:
        """Let go of whatever is held between jobs."""


class MasterLost(CartwheelError):
    """The client has given up, but the job may yet go on."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, after the cluster has said how the job ended."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report
