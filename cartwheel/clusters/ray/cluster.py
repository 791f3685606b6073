"""The `ray` cluster, as a client uses it."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace

import ray

from cartwheel.client.cluster import Cluster
from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.clusters.ray import actor
from cartwheel.clusters.ray.connection import connection
from cartwheel.clusters.ray.nodes import ANY_NODE, on_node
from cartwheel.clusters.ray.supervisor import Supervisor
from cartwheel.common.net.addresses import parse_address
from cartwheel.common.net.tls import ClusterKey, new_key
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.limits import LIMITS, Policy


class RayCluster(Cluster):
    """Starts its actors when it is first used. They belong to this process, and end with it."""

    is_lasting = False

    def __init__(self, name: str, policy: Policy) -> None:
        self.name = name
        self._address = name if name.startswith("ray://") else name.partition(":")[2]
        self._policy = policy
        self._key = new_key()
        self._starting = threading.Lock()
        self._supervisor: Supervisor | None = None

    def master(self, job: str | None = None) -> AbstractContextManager[MasterClient]:
        return closing(_RayMasterClient(self._started(), self._key, self._policy))

    @contextmanager
    def reserve(self) -> Iterator[Cluster]:
        with self._started().keeping_a_worker(), super().reserve() as reserved:
            yield reserved

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._supervisor is not None:
            self._supervisor.close()
        connection.leave(self)

    def _started(self) -> Supervisor:
        with self._starting:
            if self._supervisor is None:
                connection.join(self, self._address)
                atexit.register(self.close)  # which then runs before Ray's own
                self._supervisor = Supervisor(self._key, self._policy)
        self._supervisor.wait_for_master()
        return self._supervisor


class _RayMasterClient(MasterClient):
    """Answers for all the nodes that Ray has, and not just for the workers that are up."""

    def __init__(self, supervisor: Supervisor, key: ClusterKey, policy: Policy) -> None:
        super().__init__(supervisor.master_address(), key, policy, supervisor.master_address)
        self._supervisor = supervisor

    def describe(self) -> ClusterInfo:
        nodes = self._supervisor.largest_workers()
        return replace(
            super().describe(),
            potential_slots=sum(node.cpus for node in nodes),
            potential_workers=(ANY_NODE,) if self._supervisor.may_add_nodes else nodes,
        )

    def check_inputs(self, files: LocalFiles) -> InputVisibility:
        not_visible = self._not_visible_on_other_nodes(files) if files.paths else set()
        not_visible.update(super().check_inputs(files).not_visible)
        return InputVisibility(tuple(sorted(not_visible)))

    def _not_visible_on_other_nodes(self, files: LocalFiles) -> set[int]:
        """Ask the nodes that have no worker for the master to ask. A Ray task is slower."""
        asked = {parse_address(w.address, default_port=0).host for w in self.status().workers}
        check = ray.remote(actor.not_visible_among)
        calls = [
            check.options(**on_node(node["NodeID"], soft=True)).remote(files.paths, files.versions)
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
            if node["NodeManagerAddress"] not in asked
        ]
        if not calls:
            return set()
        answered, _ = ray.wait(calls, num_returns=len(calls), timeout=LIMITS.stop_s)
        return {number for numbers in ray.get(answered) for number in numbers}
