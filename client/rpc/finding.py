"""Finds a cluster's master in Consul."""

import time
from contextlib import suppress

from cartwheel.common.discovery.consul import Consul
from cartwheel.common.net.addresses import Address
from cartwheel.common.net.tls import ClusterKey, load_key
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, Policy


class NoLeader(InvalidRequest):
    pass


def find_master(address: Address, policy: Policy = Policy()) -> tuple[str, ClusterKey]:
    """It waits out an election."""
    deadline = time.monotonic() + 2 * policy.leader_s
    while time.monotonic() < deadline:
        with suppress(NoLeader):
            return _find_master(address)
        time.sleep(LIMITS.progress_s)
    return _find_master(address)


def _find_master(address: Address) -> tuple[str, ClusterKey]:
    """The address of the latest master that shares our key, and that key."""
    masters = Consul(address).members("master")
    if not masters:
        raise InvalidRequest(
            f"no master is registered in Consul at {address}. Start one with `cartwheel "
            f"master --consul {address}`. If Consul has ACLs on, set CONSUL_HTTP_TOKEN"
        )
    key = load_key()
    ours = [master for master in masters if master.fingerprint == key.fingerprint]
    if not ours:
        raise InvalidRequest(
            f"the master at {masters[0].address} has another cluster key than {key.path}. "
            "Copy the master's cluster.key there"
        )
    if not (leader := max(ours, key=lambda master: master.epoch)).epoch:
        raise NoLeader(f"the master at {leader.address} has not taken the lead yet. Try again")
    return leader.address, key
