"""Places, restarts and scales the actors, and tells the master where its workers are."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Literal

import ray

from cartwheel.client.console.text import say_progress
from cartwheel.clusters.autoscaling import MasterWatcher, WorkerRequest, rescale
from cartwheel.clusters.ray import actor
from cartwheel.clusters.ray.bundle import archives_for
from cartwheel.clusters.ray.connection import check_joined
from cartwheel.clusters.ray.nodes import Place, Reserved, may_add_nodes, node_sizes, on_node
from cartwheel.common.discovery.interface import Member, Role
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.wheels.interpreters import described_interpreter, named_pythons
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.resources import Capacity
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.queries import ClusterStatus

MASTER_UNREACHABLE = (
    "Cartwheel's master on Ray, at {address}, cannot be reached from here. "
    "A tunnel to Ray's own port is not enough: run this through `ray job submit`"
)

# On a smaller cluster, the master reserves no CPU, since it would leave most of one idle.
_CPUS_FOR_A_MASTERS_OWN = 16
_POLL_S = 0.1
_NODES_POLL_S = 1
_STARTS_TRIED = 3


@dataclass(eq=False)
class _Server:
    """A master or a worker, and the actor that runs it."""

    role: Role
    # The one call that is under way
    call: Any
    phase: Literal["reserving", "locating", "up", "draining"]
    # None until Ray has granted a worker's reservation
    handle: Any = None
    member: Member | None = None
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, kw_only=True)
class _Worker(WorkerRequest):
    reserved: Reserved
    server: _Server


class Supervisor:
    """Keeps a master and enough workers up, from a thread of its own, until it is closed."""

    def __init__(self, key: ClusterKey, policy: Policy) -> None:
        self._key = key
        self._policy = policy
        self._id = secrets.token_hex(8)
        self._changed = threading.Condition()
        self._status = ClusterStatus(0, 0, (), {})
        self._nodes: tuple[Capacity, ...] = ()
        self._nodes_due_at = 0.0
        self._users = self._failed_starts = 0
        self._failure: str | None = None
        self._is_closing = False

        ray.cloudpickle.register_pickle_by_value(actor)
        node_id = ray.get_runtime_context().get_node_id()
        here = on_node(node_id, soft=False)
        python = ray.get(ray.remote(actor.describe_python).options(**here).remote())
        self.may_add_nodes = may_add_nodes(node_id)
        self._archives = ray.put(archives_for(described_interpreter("Ray's Python", python)))
        self._actor_class = _actor_class()
        # This actor keeps the master's store while the master restarts. Both are on this node,
        # which cannot fail without this client.
        self._keeper = self._actor_class.options(**here).remote(self._id)
        self._keeper.hold_folder.remote()
        sizes = node_sizes()
        cpus = sum(size.cpus for size in sizes.values())
        here["num_cpus"] = int(cpus >= _CPUS_FOR_A_MASTERS_OWN and sizes[node_id].cpus > 1)
        self._masters_cpus = {node_id: here["num_cpus"]}
        master = self._actor_class.options(**here).remote(self._id)
        self._master = _Server("master", master.address.remote(), "locating", master)
        self._workers: list[_Worker] = []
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

    def largest_workers(self) -> tuple[Capacity, ...]:
        """Return the largest worker that each node could hold."""
        sizes = (
            replace(size, cpus=size.cpus - self._masters_cpus.get(id, 0))
            for id, size in node_sizes().items()
        )
        return tuple(size for size in sizes if size.cpus)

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
        for worker in list(self._workers):
            with suppress(Exception):  # Ray may be gone already
                self._remove(worker)
        for handle in (self._keeper, self._master.handle):
            with suppress(Exception):
                ray.kill(handle)

    def _wait_for_a_worker(self) -> None:
        def is_ready() -> bool:
            return bool(self._failure) or any(w.health == "healthy" for w in self._status.workers)

        with self._changed:
            if not self._changed.wait_for(is_ready, LIMITS.stop_s):
                say_progress("  waiting for Ray to give a CPU")
            if not self._changed.wait_for(is_ready, LIMITS.autoscaler_s) or self._failure:
                raise InvalidRequest(
                    self._failure or f"Ray has had no free CPU for {LIMITS.autoscaler_s:.0f} s"
                )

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
        workers = {worker.server.call: worker for worker in self._workers}
        calls = [self._master.call, *workers]
        for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
            if call in workers:
                self._advance_worker(workers[call])
            else:
                self._advance_master()
        if self._master.member and (status := watcher.status_of(self._master.member)):
            self._status = status
            self._scale()
        with self._changed:
            self._changed.notify_all()

    def _advance_master(self) -> None:
        answer = None
        try:
            answer = ray.get(self._master.call)
        except ray.exceptions.RayTaskError as error:
            self._count_failed_start("master", error.cause)
        except ray.exceptions.RayError:  # its process has gone, and Ray is starting it anew
            pass
        members = (worker.server.member for worker in self._workers)
        self._advance(self._master, answer, [astuple(member) for member in members if member])

    def _advance_worker(self, worker: _Worker) -> None:
        """Remove a worker whose actor has failed. The next request may get a better node."""
        server = worker.server
        try:
            answer = ray.get(server.call)
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.RayTaskError):
                self._count_failed_start("worker", error.cause)
            self._remove(worker)
            return
        if server.phase == "draining" or (worker.is_retired and answer is None):
            self._remove(worker)
        elif server.phase == "reserving":
            place = Place(*answer)
            worker.is_granted = True
            worker.granted_at = time.monotonic()
            if size := node_sizes().get(place.node_id):
                worker.machine = place.node_id, size
            server.settings = {"shape": astuple(worker.shape), "gpus": place.gpus}
            options = on_node(place.node_id, soft=False) | {"max_restarts": 0}
            server.handle = self._actor_class.options(**options).remote(self._id)
            self._advance(server, None)
        else:
            self._advance(server, answer)
            worker.address = server.member.address if server.member else None

    def _advance(self, server: _Server, answer: Any, workers: list[Any] | None = None) -> None:
        """Take the answer to the server's call, which is None if it is not up. Make the next."""
        if answer is None:
            server.member = None
            server.phase = "locating"
            server.call = server.handle.address.remote()
        elif server.phase == "locating":
            settings = server.settings | {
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
            server.call = server.handle.exchange.remote(workers)

    def _count_failed_start(self, role: Role, cause: object) -> None:
        """Give up after a few failures in a row, unless a worker is up for jobs to go on with."""
        if role == "master" or not any(worker.address for worker in self._workers):
            self._failed_starts += 1
            if self._failed_starts >= _STARTS_TRIED:
                raise InvalidRequest(f"Cartwheel's {role} cannot start on Ray, {cause}")

    def _scale(self) -> None:
        now = time.monotonic()
        if self._status.backlog_by_needs and now >= self._nodes_due_at:
            self._nodes = self.largest_workers()
            self._nodes_due_at = now + _NODES_POLL_S
        staying = [worker for worker in self._workers if worker.server.phase != "draining"]
        change = rescale(self._status, staying, self._nodes, self._users, now)
        for worker in change.to_withdraw:
            self._remove(worker)
        for shape in change.to_add:
            reserved = Reserved(shape)
            server = _Server("worker", reserved.ask_for_place(), "reserving")
            self._workers.append(_Worker(shape, now, reserved=reserved, server=server))
        for worker in change.to_retire:
            worker.is_retired = True
            worker.server.call = worker.server.handle.retire.remote()
        for worker in change.to_unreserve:
            worker.reserved.give_back()
        for worker in change.to_release:
            worker.server.phase = "draining"
            worker.server.call = worker.server.handle.drain.remote()

    def _remove(self, worker: _Worker) -> None:
        self._workers.remove(worker)
        if worker.server.handle is not None:
            ray.kill(worker.server.handle)
        worker.reserved.give_back()


def _actor_class() -> Any:
    """Make the class inside a function, so that Ray sends it by value."""

    class CartwheelHost(actor.ServerActor):
        def address(self) -> str:
            return str(ray.util.get_node_ip_address())

    return ray.remote(max_restarts=-1)(CartwheelHost)
