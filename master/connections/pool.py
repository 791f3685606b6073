"""Keeps a connection to each worker on offer, and tells the scheduler who comes and goes.

Discovery says whom to call. Whether a worker is alive is judged by its own heartbeat on the
connection, so that an outage of Consul costs no running work.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import grpc
import structlog

from cartwheel.common.discovery.interface import Member
from cartwheel.common.net import rpc
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.net.versions import mismatch, server_version, version_in
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.master.connections.closures import ClosureStore
from cartwheel.master.connections.departures import Departures
from cartwheel.master.connections.run_lists import RunListCache
from cartwheel.master.connections.worker import STALE_EPOCH, WorkerConnection, name_of
from cartwheel.master.scheduler.events import (
    Event,
    WorkerDraining,
    WorkerJoined,
    WorkerLost,
    WorkerRetired,
)
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import Part
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.execution.tasks import KeyRange, RunRef
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.limits import LIMITS, Policy

log = structlog.get_logger()


@dataclass(eq=False, repr=False)
class ConnectionPool:
    _epoch: int
    _key: ClusterKey | None
    _wheels: WheelCache
    _closures: ClosureStore
    _dispatch: Callable[[Event], None]
    _spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    _policy: Policy

    def __post_init__(self) -> None:
        self.attached: dict[str, WorkerConnection] = {}
        # Why the worker at each of these addresses cannot be used
        self.problems: dict[str, str] = {}
        self.departures = Departures()
        self.any_attached = asyncio.Event()
        self.superseded = asyncio.Event()
        self._one_more_attached = asyncio.Event()
        self._run_lists = RunListCache(self._epoch)
        self._offered: dict[str, Member] = {}
        self._kept_addresses: set[str] = set()

    def offer(self, members: Iterable[Member]) -> None:
        """Take the latest list of workers from discovery."""
        # A killed worker stays listed for a while, and its successor may have its port.
        self._offered = {member.address: member for member in members}
        for address in self._offered.keys() - self._kept_addresses:
            self._kept_addresses.add(address)
            self._spawn(self._keep(address))

    def let_go(self, address: str, *, at_once: bool) -> None:
        """Drain the worker at that address or, without waiting for its tasks, dismiss it."""
        for connection in self.attached.values():
            if connection.member.address == address:
                connection.is_leaving = True
                self._dispatch(WorkerDraining(connection.name))
                if at_once:
                    self._spawn(connection.dismiss())

    async def describe(self) -> ClusterInfo:
        with suppress(TimeoutError):  # a cluster that has only just started may have none yet
            await asyncio.wait_for(self.any_attached.wait(), self._policy.first_worker_s)
        infos = (connection.info for connection in self.attached.values())
        usable = tuple(info for info in infos if not info.is_draining)
        return ClusterInfo(usable, tuple(self.complaints().values()))

    def problems_of_the_living(self) -> dict[str, str]:
        """Return the `problems`, without those of lost workers, which stay on offer for a while."""
        return {
            address: why
            for address, why in self.problems.items()
            if address in self._offered
            and not self.departures.is_missed(name_of(self._offered[address]))
        }

    def complaints(self) -> dict[str, str]:
        """Return a sentence for each reason why some workers on offer cannot be used."""
        by_reason = defaultdict(list)
        for address, why in sorted(self.problems.items()):
            by_reason[why].append(address)
        return {
            why: f"the worker at {first}{f' and {len(more):,} more' if more else ''} "
            f"cannot be used: {why}"
            for why, (first, *more) in by_reason.items()
        }

    async def check_inputs(self, files: LocalFiles) -> InputVisibility:
        """Return the files that at least one worker does not see."""
        checks = [connection.check_inputs(files) for connection in self.attached.values()]
        answers = await asyncio.gather(*checks)
        not_visible = {number for answer in answers for number in answer.not_visible}
        return InputVisibility(tuple(sorted(not_visible)))

    async def release(self, job: str, workers: Iterable[str], *, keep: bool) -> None:
        connections = [self.attached[name] for name in workers if name in self.attached]
        await asyncio.gather(*(connection.release(job, keep=keep) for connection in connections))

    async def read_part(self, part: Part) -> AsyncIterator[bytes]:
        """Yield a part from its worker. An error only ends it early, since its reader checks it."""
        run = part.run
        holders = [each for each in self.attached.values() if each.member.address == run.address]
        with suppress(grpc.aio.AioRpcError, TimeoutError, FileNotFoundError):
            for connection in holders:
                async for data in connection.read_file(run.attempt.job, str(run.attempt)):
                    yield data

    async def read_slice(self, run: RunRef, keys: KeyRange) -> AsyncIterator[bytes]:
        """Yield a slice of a run of a job that has ended. Its worker may have a new address."""
        likeliest_first = sorted(
            self.attached.values(), key=lambda each: each.member.address != run.address
        )
        for connection in likeliest_first:
            with suppress(FileNotFoundError):
                async for data in connection.read_file(run.attempt.job, str(run.attempt), keys):
                    yield data
                return
        raise InvalidRequest(
            f"no worker has the run of {run.attempt} any more, which the task read"
        )

    async def gathered(self) -> None:
        """Wait a moment, at most, until every worker on offer is attached."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._policy.first_worker_s):
                while not (self._offered and len(self.attached) >= len(self._offered)):
                    self._one_more_attached.clear()
                    await self._one_more_attached.wait()

    async def _keep(self, address: str) -> None:
        """Connect to this address again and again, for as long as it is on offer."""
        while member := self._offered.get(address):
            problem = await self._hold(member)
            if address in self._offered and self.problems.get(address) != problem:
                log.warning("worker unusable", worker=member.name, address=address, reason=problem)
                self.problems[address] = problem
            await asyncio.sleep(LIMITS.heartbeat_s)
        self.problems.pop(address, None)
        self._kept_addresses.remove(address)

    async def _hold(self, member: Member) -> str:
        """Use the worker for as long as it lasts, and return why it can no longer be used."""
        if self._key is not None and member.fingerprint != self._key.fingerprint:
            return "it has another cluster key. Copy the master's cluster.key to it"
        # A worker refuses another version itself, but the first release's would leave its master.
        if member.version is not None and (its := version_in(member.version)) != server_version():
            return mismatch("the master", server_version(), "the worker", its)
        async with rpc.async_channel(member.address, self._key, self._policy) as channel:
            connection = WorkerConnection(
                member,
                channel,
                self._epoch,
                self._wheels,
                self._run_lists,
                self._closures,
                self._policy,
            )
            try:
                async for info in connection.heartbeats():
                    if connection.name not in self.attached:
                        self._attach(connection)
                    if info.is_draining:
                        connection.is_leaving = True
                        self._dispatch(WorkerDraining(connection.name))
                    elif info.is_retired:
                        self._dispatch(WorkerRetired(connection.name))
            except (grpc.aio.AioRpcError, TimeoutError, wire.BadMessage) as error:
                if isinstance(error, grpc.aio.AioRpcError) and error.code() == STALE_EPOCH:
                    self.superseded.set()
                if isinstance(error, grpc.aio.AioRpcError) and member.address not in self.problems:
                    log.info("call failed", worker=connection.name, details=error.details())
                return rpc.reason(error)
            else:
                connection.is_leaving = True
            finally:
                self._detach(connection)
        return "it has shut down"

    def _attach(self, connection: WorkerConnection) -> None:
        self.attached[connection.name] = connection
        self.any_attached.set()
        self._one_more_attached.set()
        self.problems.pop(connection.member.address, None)
        self.departures.note_arrival(connection.name)
        info = connection.info
        pythons = [interpreter.version for interpreter in info.interpreters]
        log.info("worker joined", worker=connection.name, slots=info.slots, pythons=pythons)
        self._dispatch(WorkerJoined(connection.name, connection.member.address, info))

    def _detach(self, connection: WorkerConnection) -> None:
        if self.attached.pop(connection.name, None):
            if not self.attached:
                self.any_attached.clear()
            how = self.departures.note_departure(connection.name, is_expected=connection.is_leaving)
            log.info(f"worker {how}", worker=connection.name)
            self._dispatch(WorkerLost(connection.name, how))
