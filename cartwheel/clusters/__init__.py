"""Chooses the cluster that runs a job. Each kind imports only what it needs, when it needs it."""

import json
import os
import selectors
import subprocess
import sys
import threading
import weakref
from contextlib import AbstractContextManager, closing
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cartwheel.client.cluster import Cluster, Connection
from cartwheel.common.home import dev_cluster_file
from cartwheel.common.net.addresses import CONSUL_PORT, Address, parse_address
from cartwheel.common.storage.local_files import is_locked
from cartwheel.master.persistence.lease import local_masters
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.limits import LIMITS, Policy

if TYPE_CHECKING:
    from cartwheel.client.rpc.master_client import MasterClient

# Imports are most of its start. They leave no garbage, and structlog would spend a quarter of the
# time on rich, for colours that this process never shows.
_EMBEDDED = (
    "import gc, sys; gc.disable(); sys.modules['rich'] = None; "
    "from cartwheel.clusters.local.server import main; gc.freeze(); gc.enable(); main()"
)


def choose_cluster(name: str | None, policy: Policy = Policy()) -> Cluster:
    name = name or os.environ.get("CARTWHEEL_CLUSTER") or _dev_cluster() or "local"
    if name == "local":
        return LocalCluster(policy)
    if name == "inline":
        from cartwheel.clusters.inline.cluster import InlineCluster

        return InlineCluster()
    if name.startswith("consul://"):
        return ConsulCluster(parse_address(name, default_port=CONSUL_PORT), policy)
    if name.partition(":")[0] == "ray":
        if find_spec("ray") is None:
            raise InvalidRequest("this needs the ray extra. Run: pip install 'cartwheel[ray]'")
        from cartwheel.clusters.ray.cluster import RayCluster

        return RayCluster(name, policy)
    raise InvalidRequest(
        f"there is no cluster {name!r}. "
        "Choose local, inline, consul://HOST:PORT, ray or ray:ADDRESS"
    )


def _dev_cluster() -> str | None:
    marker = dev_cluster_file()
    return marker.read_text().strip() if is_locked(marker) else None


class ConsulCluster(Cluster):
    """The master is looked up for each job, since it may have moved."""

    def __init__(self, consul: Address, policy: Policy) -> None:
        self._consul, self._policy = consul, policy
        self.name = f"consul://{consul}"

    def connect(self) -> AbstractContextManager[Connection]:
        return self.session()

    def session(self, job: str | None = None) -> AbstractContextManager["MasterClient"]:
        from cartwheel.client.rpc.finding import find_master
        from cartwheel.client.rpc.master_client import MasterClient

        find = partial(find_master, self._consul, self._policy)
        return closing(MasterClient(*find(), self._policy, lambda: find()[0]))


class LocalCluster(Cluster):
    """A master and a worker in a child process, which ends when its stdin does."""

    name = "local"

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._starting = threading.RLock()
        self._child: subprocess.Popen[str] | None = None
        self._address, self._is_closed = "", False

    def connect(self) -> AbstractContextManager[Connection]:
        return self.session()

    def session(self, job: str | None = None) -> AbstractContextManager["MasterClient"]:
        if not (address := local_masters().get(job) if job else None):
            self._started()
        # Imported here, while the child is importing much the same on another core.
        from cartwheel.client.rpc.master_client import MasterClient

        address = address or self._own_address()
        return closing(MasterClient(address, None, self._policy, self._next_address))

    def _own_address(self) -> str:
        with self._starting:
            child = self._started()
            assert child.stdout is not None
            self._address = self._address or child.stdout.readline().strip()
            if not self._address:
                raise InvalidRequest(
                    "the local cluster could not start, for the reason given above"
                )
            return self._address

    def _next_address(self) -> str:
        """The next cluster runs none of a dead one's jobs, but finds out how they have ended."""
        try:
            if not self._is_closed:
                return self._own_address()
        except InvalidRequest as refusal:
            raise CartwheelError(f"the job's cluster died, and then {refusal}") from None
        raise CartwheelError("the local cluster died, and its client is closed")

    def warm_up(self) -> None:
        self._started()

    def _started(self) -> subprocess.Popen[str]:
        with self._starting:
            if self._child is None or self._child.poll() is not None:
                self._child, self._address = _start_embedded(self._policy), ""
                weakref.finalize(self, _stop_embedded, self._child)
            return self._child

    def close(self) -> None:
        self._is_closed = True
        if self._child is not None:
            _stop_embedded(self._child)


def _start_embedded(policy: Policy) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _EMBEDDED, json.dumps(vars(policy))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C is for the client, which cancels the job in good order
    )


def _stop_embedded(child: subprocess.Popen[str]) -> None:
    """It closes its stdout when it exits, unless it first says that it stays for detached jobs."""
    assert child.stdin is not None
    assert child.stdout is not None
    if child.stdin.closed:
        return
    child.stdin.close()
    with child.stdout, selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        while selector.select(3 * LIMITS.stop_s):
            if (line := child.stdout.readline()).strip() == "staying":
                threading.Thread(target=child.wait, daemon=True).start()
                return
            if not line:
                break
    child.kill()
    child.wait()
