"""Places, restarts and scales the actors, and tells the master where its workers are."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass
from typing import Any, Literal

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cartwheel.client.console.text import say
from cartwheel.clusters.autoscaling import MasterWatcher, Scaler
from cartwheel.clusters.ray import actor
from cartwheel.clusters.ray.bundle import archives_for
from cartwheel.clusters.ray.connection import check_joined
from cartwheel.common.discovery.interface import Member, Role
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.wheels.interpreters import described_interpreter, named_pythons
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.queries import ClusterStatus

MASTER_UNREACHABLE = (
    "Cartwheel's master on Ray, at {address}, cannot be reached from here. "
    "A tunnel to Ray's own port is not enough: run this through `ray job submit`"
)

# On a smaller cluster, the master reserves no CPU, since it would leave most of one idle.
_CPUS_FOR_A_MASTERS_OWN = 16
_POLL_S = 0.1
_STARTS_TRIED = 3


@dataclass(eq=False)
class _Server:
    """A master or a worker, and the actor that runs it."""

    role: Role
    handle: Any
    # The one call to the actor that is under way
    call: Any
    phase: Literal["locating", "up", "draining"] = "locating"
    member: Member | None = None


class Supervisor:
    """Keeps a master and enough workers up, from a thread of its own, until it is closed."""

    def __init__(self, key: ClusterKey, policy: Policy) -> None:
        self._key = key
        self._policy = policy
        self._id = secrets.token_hex(8)
        self._changed = threading.Condition()
        self._status = ClusterStatus(0, 0, (), {})
        self._scaler = Scaler()
        self._users = self._cpus = self._failed_starts = 0
        self._failure: str | None = None
        self._is_closing = False

        ray.cloudpickle.register_pickle_by_value(actor)
        node_id = ray.get_runtime_context().get_node_id()
        here = on_node(node_id, soft=False)
        python = ray.get(ray.remote(actor.describe_python).options(**here).remote())
        self._archives = ray.put(archives_for(described_interpreter("Ray's Python", python)))
        self._actor_class = _actor_class()
        # This actor keeps the master's store while the master restarts. Both are on this node,
        # which cannot fail without this client.
        self._keeper = self._actor_class.options(**here).remote(self._id)
        self._keeper.hold_folder.remote()
        node = next(node for node in ray.nodes() if node["NodeID"] == node_id)
        if total_cpus() >= _CPUS_FOR_A_MASTERS_OWN and node["Resources"].get("CPU", 0) > 1:
            here["num_cpus"] = 1
        self._master = self._new_server("master", **here)
        self._workers: list[_Server] = []
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self._thread.start()

    def wait_for_master(self) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._failure or self._master.member, LIMITS.autoscaler_s
            )

    def master_address(self) -> str:
        # If the user has left Ray, the thread may not know yet, or may have blamed Ray for it.
        check_joined()
        member = self._master.member
        if self._failure or member is None:
            raise InvalidRequest(self._failure or "the master on Ray is not up")
        return member.address

    @contextmanager
    def keeping_a_worker(self) -> Iterator[None]:
        """Wait until a worker is up, and keep at least one until the exit."""
        self.master_address()  # which raises if there is no master for it to join
        with self._changed:
            self._users += 1
        try:
            self._wait_for_a_worker()
            yield
        finally:
            with self._changed:
                self._users -= 1

    def close(self) -> None:
        self._is_closing = True
        self._thread.join(LIMITS.stop_s)
        for handle in [self._keeper, *(server.handle for server in [self._master, *self._workers])]:
            with suppress(Exception):  # Ray may be gone already
                ray.kill(handle)

    def _wait_for_a_worker(self) -> None:
        def is_ready() -> bool:
            return bool(self._failure) or any(w.health == "healthy" for w in self._status.workers)

        with self._changed:
            if not self._changed.wait_for(is_ready, LIMITS.stop_s):
                say("  waiting for Ray to give a CPU")
            if not self._changed.wait_for(is_ready, LIMITS.autoscaler_s) or self._failure:
                raise InvalidRequest(
                    self._failure or f"Ray has had no free CPU for {LIMITS.autoscaler_s:.0f} s"
                )

    def _new_server(self, role: Role, **options: Any) -> _Server:
        handle = self._actor_class.options(**options).remote(self._id)
        return _Server(role, handle, handle.address.remote())

    def _supervise(self) -> None:
        watcher = MasterWatcher(self._key, self._policy, LIMITS.stop_s, MASTER_UNREACHABLE)
        try:
            with closing(watcher):
                while not self._is_closing:
                    self._poll(watcher)
                    time.sleep(_POLL_S * (1 + len(self._workers) / 50))
        except InvalidRequest as error:
            self._failure = str(error)
        except Exception as error:
            self._failure = f"the Ray cluster was lost ({error})"
        with self._changed:
            self._changed.notify_all()

    def _poll(self, watcher: MasterWatcher) -> None:
        check_joined()
        servers = {server.call: server for server in [self._master, *self._workers]}
        for call in ray.wait(list(servers), num_returns=len(servers), timeout=0)[0]:
            self._advance(servers[call])
        if self._master.member and (status := watcher.status_of(self._master.member)):
            self._status = status
            self._scale()
        with self._changed:
            self._changed.notify_all()

    def _advance(self, server: _Server) -> None:
        """Take the answer to the server's call, and make its next one."""
        try:
            answer = ray.get(server.call)
        except ray.exceptions.RayTaskError as error:
            self._count_failed_start(server.role, error.cause)
            if server is not self._master:  # another actor may get a better node
                self._remove(server)
                return
            answer = None
        except ray.exceptions.RayError:  # its process or node has gone, and Ray is placing it anew
            answer = None
        if server.phase == "draining":
            self._remove(server)
        elif answer is None:
            server.member = None
            server.phase = "locating"
            server.call = server.handle.address.remote()
        elif server.phase == "locating":
            settings = {
                "role": server.role,
                "host": answer,
                "key": self._key.text,
                "policy": vars(self._policy),
                "pythons": named_pythons(),
            }
            server.phase = "up"
            server.call = server.handle.start.remote(settings, self._archives)
        else:
            if server.member is None:
                self._failed_starts = 0
            server.member = Member(*answer)
            workers = None
            if server is self._master:
                workers = [astuple(worker.member) for worker in self._workers if worker.member]
            server.call = server.handle.exchange.remote(workers)

    def _count_failed_start(self, role: Role, cause: object) -> None:
        """Give up after a few failures in a row, unless a worker is up for jobs to go on with."""
        if role == "master" or not any(worker.member for worker in self._workers):
            self._failed_starts += 1
            if self._failed_starts >= _STARTS_TRIED:
                raise InvalidRequest(f"Cartwheel's {role} cannot start on Ray, {cause}")

    def _scale(self) -> None:
        staying = [worker for worker in self._workers if worker.phase != "draining"]
        unplaced = [worker for worker in staying if worker.phase == "locating"]
        if self._status.backlog > len(staying):
            self._cpus = total_cpus()
        up = len(staying) - len(unplaced)
        change = self._scaler.change(
            self._status, len(staying), up, self._users > 0, self._cpus, time.monotonic()
        )
        self._workers += [self._new_server("worker", num_cpus=1) for _ in range(change.to_add)]
        for worker in unplaced[len(unplaced) - change.to_withdraw :]:
            self._remove(worker)
        for worker in staying:
            if worker.member and worker.member.address in change.to_release:
                worker.phase = "draining"
                worker.call = worker.handle.drain.remote()

    def _remove(self, worker: _Server) -> None:
        self._workers.remove(worker)
        ray.kill(worker.handle)


def on_node(node_id: str, *, soft: bool) -> dict[str, Any]:
    """Return the options that put a task or an actor on that node, where it reserves no CPU."""
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft)}


def total_cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


def _actor_class() -> Any:
    """Make the class inside a function, so that Ray sends it by value."""

    class CartwheelHost(actor.ServerActor):
        def address(self) -> str:
            return str(ray.util.get_node_ip_address())

    return ray.remote(max_restarts=-1)(CartwheelHost)
