"""A standing cluster, whose master is found in Consul."""

import time
from contextlib import AbstractContextManager, closing

from cartwheel.client.cluster import Cluster
from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.discovery.consul import Consul
from cartwheel.common.discovery.interface import Member
from cartwheel.common.net.addresses import Address
from cartwheel.common.net.tls import ClusterKey, load_key
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, Policy


class ConsulCluster(Cluster):
    """Looks up the master for each connection, since another may have taken over."""

    def __init__(self, consul: Address, policy: Policy) -> None:
        self.name = f"consul://{consul}"
        self._consul = consul
        self._policy = policy

    def master(self, job: str | None = None) -> AbstractContextManager[MasterClient]:
        address, key = self._find_leader()
        return closing(MasterClient(address, key, self._policy, lambda: self._find_leader()[0]))

    def _find_leader(self) -> tuple[str, ClusterKey]:
        """Return the leader's address and the cluster key, waiting out any election."""
        deadline = time.monotonic() + 2 * self._policy.leader_s
        while True:
            master, key = self._latest_master()
            if master.epoch:
                return master.address, key
            if time.monotonic() >= deadline:
                raise InvalidRequest(
                    f"the master at {master.address} has not taken the lead yet. Try again"
                )
            time.sleep(LIMITS.progress_s)

    def _latest_master(self) -> tuple[Member, ClusterKey]:
        """Return the master with the highest epoch among those that have our key, and that key."""
        masters = Consul(self._consul, self._policy).members("master")
        if not masters:
            raise InvalidRequest(
                f"no master is registered in Consul at {self._consul}. Start one with `cartwheel "
                f"master --consul {self._consul}`. If Consul has ACLs on, set CONSUL_HTTP_TOKEN"
            )
        key = load_key()
        ours = [master for master in masters if master.fingerprint == key.fingerprint]
        if not ours:
            raise InvalidRequest(
                f"the master at {masters[0].address} has another cluster key than {key.path}. "
                "Copy the master's cluster.key there"
            )
        return max(ours, key=lambda master: master.epoch), key
