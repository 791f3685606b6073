"""A standing cluster, whose master is found in Consul."""

import time
from contextlib import AbstractContextManager, closing

from cartwheel.client.cluster import Cluster
from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.common.discovery.consul import Consul
from cartwheel.common.discovery.interface import Member
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.common.net.tls import ClusterKey, load_key
from cartwheel.common.net.versions import OtherVersion, client_version, mismatch, version_in
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, Policy


class ConsulCluster(Cluster):
    """Looks up the master for each connection, since another may have taken over."""

    is_standing = True

    def __init__(self, consul: Consul, policy: Policy) -> None:
        self.name = consul.access.cluster_name
        self._consul = consul
        self._policy = policy

    def master(self, job: str | None = None) -> AbstractContextManager[MasterClient]:
        address, key = self._find_leader()
        return closing(MasterClient(address, key, self._policy, lambda: self._find_leader()[0]))

    def masters(self) -> list[Member]:
        return self._masters()[0]

    def _find_leader(self) -> tuple[str, ClusterKey]:
        """Return the leader's address and the cluster key, waiting out any election."""
        deadline = time.monotonic() + 2 * self._policy.leader_s
        while True:
            (master, *_), key = self._masters()
            if master.epoch:
                _check_version(master)
                return master.address, key
            if time.monotonic() >= deadline:
                raise MasterUnreachable(
                    f"the master at {master.address} has not taken the lead yet. Try again, "
                    "or see its log"
                )
            time.sleep(LIMITS.progress_s)

    def _masters(self) -> tuple[list[Member], ClusterKey]:
        """Return the masters that have our key, the one with the highest epoch first."""
        masters = self._consul.members("master")
        if not masters:
            agent = self._consul.access
            raise MasterUnreachable(
                f"no master is registered in Consul at {agent}. Start one with `cartwheel master "
                f"--consul {agent}`. If Consul has ACLs on, it lists none unless CONSUL_HTTP_TOKEN "
                "or CONSUL_HTTP_TOKEN_FILE has a token that may read the service and its node"
            )
        key = load_key()
        ours = [master for master in masters if master.fingerprint == key.fingerprint]
        if not ours:
            raise InvalidRequest(
                f"the master at {masters[0].address} has another cluster key than {key.path}. "
                "Copy the master's cluster.key there"
            )
        return sorted(ours, key=lambda master: -master.epoch), key


def _check_version(master: Member) -> None:
    """A master refuses the calls of another version itself, but the first release's does not."""
    its = version_in(master.version or "")
    if not its.works_with(client_version()):
        raise OtherVersion(
            mismatch("this client", client_version(), f"the master at {master.address}", its)
        )
