"""The one interface through which a client uses a cluster of any kind."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # so that a cluster can be starting before any of these is imported
    from cartwheel.client.console.progress import Listener
    from cartwheel.client.outputs.spool import Spool
    from cartwheel.client.packaging.source_files import SourceFiles
    from cartwheel.client.rpc.master_client import MasterClient
    from cartwheel.common.discovery.interface import Member
    from cartwheel.common.wheels.cache import WheelCache
    from cartwheel.model.execution.membership import ClusterInfo
    from cartwheel.model.job.request import JobRequest
    from cartwheel.model.reporting.report import Report


@dataclass(frozen=True)
class PreparedJob:
    request: JobRequest
    wheel_cache: WheelCache
    # The user's file for each member of the plugin's wheel, if it was built from files
    origins: SourceFiles | None


class Cluster:
    """Runs jobs. A kind of cluster that has a master need only implement `master`."""

    name: str
    # Whether its store outlives this client, and whether a running job can
    is_lasting = True
    can_detach = True
    # Whether its masters and workers stay up between jobs, with folders of their own
    is_standing = False
    # Whether the user's code runs in this very process
    is_inline = False

    def master(self, job: str | None = None) -> AbstractContextManager[MasterClient]:
        """Connect to the master that has `job`, or else to the one that takes new jobs."""
        raise NotImplementedError

    def masters(self) -> list[Member]:
        """Return the masters of a standing cluster, the leader first."""
        return []

    def warm_up(self) -> None:
        """Start whatever the first job will need, and return without waiting for it."""

    @contextmanager
    def reserve(self) -> Iterator[Cluster]:
        """Yield the cluster for one job to be prepared and run on, over a single connection.

        A cluster that starts workers on demand also keeps one up meanwhile.
        """
        with self.master() as master:
            yield _Connected(master)

    def describe(self) -> ClusterInfo | None:
        """Return what its workers offer, or None if jobs run in this very interpreter."""
        with self.master() as master:
            return master.describe()

    def run(self, job: PreparedJob, listener: Listener, spool: Spool | None = None) -> Report:
        """Submit the job, and follow it until it ends or is detached."""
        with self.master() as master:
            return master.run(job.request, job.wheel_cache, listener, spool)

    def close(self) -> None:
        """Release whatever is held between jobs."""


@dataclass
class _Connected(Cluster):
    _master: MasterClient

    def master(self, job: str | None = None) -> AbstractContextManager[MasterClient]:
        return nullcontext(self._master)
