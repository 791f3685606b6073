"""Places, restarts and scales the actors, and tells the master where its workers are."""

import atexit
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cartwheel.client.cluster import Cluster
from cartwheel.client.console.text import say
from cartwheel.client.rpc.master_client import MasterClient
from cartwheel.clusters.autoscaling import MasterWatcher, Scaler
from cartwheel.clusters.ray import actor as actor_module
from cartwheel.clusters.ray.bundle import archives_for
from cartwheel.clusters.ray.connection import check_joined, membership
from cartwheel.common.discovery.interface import Member
from cartwheel.common.net.addresses import parse_address
from cartwheel.common.net.tls import new_key
from cartwheel.common.wheels.interpreters import described_interpreter, named_pythons
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.queries import ClusterStatus

# On a smaller cluster, a whole CPU for the master would cost more than it uses.
_CPUS_FOR_A_MASTERS_OWN = 16
_TURN_S = 0.1
_STARTS_TRIED = 3

MASTER_UNREACHABLE = (
    "Cartwheel's master on Ray, at {address}, cannot be reached from here. "
    "A tunnel to Ray's own port is not enough: run this through `ray job submit`"
)


@dataclass(eq=False)
class _Actor:
    """`call` is the one under way. Its server is `member`, once that is up."""

    handle: Any
    role: str
    call: Any
    step: str = "locating"
    member: Member | None = None


class RayCluster(Cluster):
    """The actors are this process's, so Ray ends them when it ends."""

    is_lasting = False

    def __init__(self, name: str, policy: Policy = Policy()) -> None:
        self._policy = policy
        self.name = name
        self._address = name if name.startswith("ray://") else name.partition(":")[2]
        self._key, self._id = new_key(), secrets.token_hex(8)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._master: _Actor | None = None
        self._workers: list[_Actor] = []
        self._status = ClusterStatus(0, 0, (), {})
        self._users = self._cpus = self._failed_starts = 0
        self._trouble: str | None = None
        self._is_closing = False

    @contextmanager
    def reserve(self) -> Iterator[None]:
        with self.master():
            with self._changed:
                self._users += 1
            try:
                self._wait_for_a_worker()
                yield
            finally:
                with self._changed:
                    self._users -= 1

    @contextmanager
    def master(self, job: str | None = None) -> Iterator[MasterClient]:
        with self._changed:
            if self._thread is None:
                self._begin()
            self._changed.wait_for(
                lambda: self._trouble or (self._master and self._master.member), LIMITS.autoscaler_s
            )
        session = _RaySession(
            self._master_address(), self._key, self._policy, find=self._master_address
        )
        try:
            yield session
        finally:
            session.close()

    def close(self) -> None:
        self._is_closing = True
        atexit.unregister(self.close)
        if self._thread is not None:
            self._thread.join(LIMITS.stop_s)
            for handle in [self._keeper, *(actor.handle for actor in self._actors())]:
                with suppress(Exception):  # Ray may be gone already
                    ray.kill(handle)
        membership.leave(self)

    def _begin(self) -> None:
        membership.join(self, self._address)
        atexit.register(self.close)  # which then comes before Ray's own
        ray.cloudpickle.register_pickle_by_value(actor_module)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        described = ray.get(
            ray.remote(actor_module.describe).options(num_cpus=0, scheduling_strategy=here).remote()
        )
        self._archives = ray.put(archives_for(described_interpreter("Ray's Python", described)))
        self._hosts = ray.remote(max_restarts=-1)(_located(actor_module.Host))
        # It keeps the master's store through a restart. Both are on this node, which cannot
        # fail without this client.
        self._keeper = self._hosts.options(num_cpus=0, scheduling_strategy=here).remote(self._id)
        self._keeper.hold.remote()
        own = next(each for each in ray.nodes() if each["NodeID"] == here.node_id)["Resources"]
        cpus = int(_cpus() >= _CPUS_FOR_A_MASTERS_OWN and own.get("CPU", 0) > 1)
        self._master = self._new_actor("master", num_cpus=cpus, scheduling_strategy=here)
        self._thread = threading.Thread(target=self._look_after, daemon=True)
        self._thread.start()

    def _master_address(self) -> str:
        # The thread may not have noticed yet, or may have blamed Ray for a call that was cut off.
        check_joined()
        if self._trouble or self._master is None or (member := self._master.member) is None:
            raise InvalidRequest(self._trouble or "the master on Ray is not up")
        return member.address

    def _wait_for_a_worker(self) -> None:
        def is_ready() -> bool:
            return bool(self._trouble) or any(w.health == "healthy" for w in self._status.workers)

        with self._changed:
            if not self._changed.wait_for(is_ready, LIMITS.stop_s):
                say("  waiting for Ray to give a CPU")
            if not self._changed.wait_for(is_ready, LIMITS.autoscaler_s) or self._trouble:
                raise InvalidRequest(
                    self._trouble or f"Ray has had no free CPU for {LIMITS.autoscaler_s:.0f} s"
                )

    def _actors(self) -> list[_Actor]:
        return [*filter(None, [self._master]), *self._workers]

    def _new_actor(self, role: str, **options: Any) -> _Actor:
        handle = self._hosts.options(**options).remote(self._id)
        return _Actor(handle, role, handle.address.remote())

    def _look_after(self) -> None:
        scaler, watcher = (
            Scaler(),
            MasterWatcher(self._key, self._policy, LIMITS.stop_s, MASTER_UNREACHABLE),
        )
        try:
            while not self._is_closing:
                check_joined()
                calls = {actor.call: actor for actor in self._actors()}
                for call in ray.wait(list(calls), num_returns=len(calls), timeout=0)[0]:
                    self._go_on(calls[call])
                master = self._master.member if self._master else None
                if master and (status := watcher.status_of(master)):
                    self._status = status
                    self._scale(scaler)
                with self._changed:
                    self._changed.notify_all()
                time.sleep(_TURN_S * (1 + len(self._workers) / 50))
        except Exception as error:
            with self._changed:
                is_explained = isinstance(error, InvalidRequest)
                self._trouble = (
                    str(error) if is_explained else f"the Ray cluster was lost ({error})"
                )
                self._changed.notify_all()
        finally:
            watcher.close()

    def _go_on(self, actor: _Actor) -> None:
        try:
            answer = ray.get(actor.call)
        except ray.exceptions.RayTaskError as error:
            self._count_failed_start(actor.role, error.cause)
            if actor is not self._master:  # another may find a better node
                self._remove(actor)
                return
            answer = None
        except ray.exceptions.RayError:  # its process or node has gone, and Ray is placing it anew
            answer = None
        if actor.step == "draining":
            self._remove(actor)
        elif answer is None:
            actor.member, actor.step, actor.call = None, "locating", actor.handle.address.remote()
        elif actor.step == "locating":
            settings = {
                "role": actor.role,
                "host": answer,
                "key": self._key.text,
                "policy": vars(self._policy),
                "pythons": named_pythons(),
            }
            actor.step, actor.call = "up", actor.handle.start.remote(settings, self._archives)
        else:
            workers = [list(vars(w.member).values()) for w in self._workers if w.member]
            if actor.member is None:
                self._failed_starts = 0
            actor.member = Member(*answer)
            actor.call = actor.handle.exchange.remote(workers if actor is self._master else None)

    def _count_failed_start(self, role: str, cause: object) -> None:
        """While one worker is up, jobs go on without the others."""
        if role == "master" or not any(worker.member for worker in self._workers):
            self._failed_starts += 1
            if self._failed_starts >= _STARTS_TRIED:
                raise InvalidRequest(f"Cartwheel's {role} cannot start on Ray, {cause}")

    def _scale(self, scaler: Scaler) -> None:
        staying = [worker for worker in self._workers if worker.step != "draining"]
        unplaced = [worker for worker in staying if worker.step == "locating"]
        if self._status.backlog > len(staying):
            self._cpus = _cpus()
        up = len(staying) - len(unplaced)
        change = scaler.change(
            self._status, len(staying), up, self._users > 0, self._cpus, time.monotonic()
        )
        self._workers += [self._new_actor("worker", num_cpus=1) for _ in range(change.to_add)]
        for worker in unplaced[len(unplaced) - change.to_withdraw :]:
            self._remove(worker)
        for worker in staying:
            if worker.member and worker.member.address in change.to_release:
                worker.step, worker.call = "draining", worker.handle.drain.remote()

    def _remove(self, worker: _Actor) -> None:
        self._workers.remove(worker)
        ray.kill(worker.handle)


class _RaySession(MasterClient):
    """Jobs are planned for the nodes that Ray has, and not just for the workers that are up."""

    def describe(self) -> ClusterInfo:
        return replace(super().describe(), potential_slots=_cpus())

    def check_inputs(self, files: LocalFiles) -> InputVisibility:
        """The master asks its workers. Only nodes without one take a Ray task, which is slow."""
        look = ray.remote(actor_module.unseen_among)
        asked = {parse_address(w.address, default_port=0).host for w in self.status().workers}
        calls = [
            look.options(
                num_cpus=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(each["NodeID"], soft=True),
            ).remote(files.paths, files.versions)
            for each in ray.nodes()
            if files.paths and each["Alive"] and each["Resources"].get("CPU")
            if each["NodeManagerAddress"] not in asked
        ]
        answered = (
            ray.wait(calls, num_returns=len(calls), timeout=LIMITS.stop_s)[0] if calls else []
        )
        not_visible = {number for numbers in ray.get(answered) for number in numbers}
        return InputVisibility(
            tuple(sorted(not_visible.union(super().check_inputs(files).not_visible)))
        )


def _located(host: type) -> type:
    class CartwheelHost(host):  # type: ignore[misc]
        def address(self) -> str:
            return str(ray.util.get_node_ip_address())

    return CartwheelHost


def _cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))
