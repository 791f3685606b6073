"""The master's connections to its workers.

Discovery says whom to call. Whether a worker is alive is judged by its own heartbeat on the link,
so that an outage of Consul costs no running work.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import suppress
from typing import Any

import grpc
import structlog

from cartwheel.common.discovery.interface import Member
from cartwheel.common.net import rpc
from cartwheel.common.net.fetch_rpc import UNREADABLE, fetching
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.common.wheels.service import chunks_of, names_of
from cartwheel.master.connections.closures import ClosureStore, HeldClosures
from cartwheel.master.connections.run_lists import RunTables, SentTables
from cartwheel.master.scheduler.events import Event, WorkerDraining, WorkerJoined, WorkerLost
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import Part
from cartwheel.model.execution.failures import Crash, Outcome
from cartwheel.model.execution.membership import ClusterInfo, WorkerInfo
from cartwheel.model.execution.plan import Plan
from cartwheel.model.execution.results import TaskProgress
from cartwheel.model.execution.task_protocol import Printed
from cartwheel.model.execution.tasks import (
    Assignment,
    AttemptId,
    KeyRange,
    PlanTask,
    RunRef,
    StageTask,
)
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.inputs import Block, InputVisibility, LocalFiles
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.proto.common_pb2_grpc import WheelsStub
from cartwheel.proto.worker_pb2 import (
    CheckInputsRequest,
    ClosurePiece,
    Epoch,
    FetchRequest,
    ReleaseRequest,
    SuppliedBlock,
)
from cartwheel.proto.worker_pb2_grpc import WorkerStub

log = structlog.get_logger()

_STALE_EPOCH = grpc.StatusCode.FAILED_PRECONDITION
_LINK_IS_DOWN = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, _STALE_EPOCH}


class WorkerLink:
    def __init__(
        self,
        name: str,
        address: str,
        channel: grpc.aio.Channel,
        epoch: int,
        wheels: WheelCache,
        tables: RunTables,
        closures: ClosureStore,
        policy: Policy,
    ) -> None:
        self._channel, self._policy = channel, policy
        self._worker, self._their_wheels = WorkerStub(channel), WheelsStub(channel)
        self.name, self.address, self._epoch, self._wheels = name, address, epoch, wheels
        self.info = WorkerInfo(wire.PROTOCOL, 0, ())
        self._supplying: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._supplied: set[str] = set()
        self._tables = SentTables(tables, self._worker.PutRuns)
        self._closures = HeldClosures(closures, self)

    async def heartbeats(self) -> AsyncIterator[WorkerInfo]:
        call = self._worker.Attach(Epoch(epoch=self._epoch))
        async for reply in rpc.replies(call, silence_s=self._policy.silence_s):
            self.info = rpc.unpack(reply, WorkerInfo)
            yield self.info

    async def survey(self, files: LocalFiles, job: str = "") -> InputVisibility:
        """A worker that cannot look sees nothing."""
        with suppress(grpc.aio.AioRpcError):
            request = CheckInputsRequest(job=job, files=rpc.pack(files))
            return rpc.unpack(
                await self._worker.CheckInputs(request, timeout=LIMITS.survey_s), InputVisibility
            )
        return InputVisibility(tuple(range(len(files.paths))))

    async def run(
        self,
        job: Job,
        assignment: Assignment,
        on_news: Callable[[TaskProgress | Printed], None],
        read_upload: Callable[[int], bytes],
    ) -> Outcome:
        attempt, task = assignment.attempt, assignment.task
        outcome: Outcome = Crash("the worker gave no outcome")
        try:
            await self._supply(attempt.job, assignment.environment)
            if isinstance(task, PlanTask):
                await self._closures.let_go(job)
            else:
                await self._closures.supply(job, task.closures)
            call = self._worker.Run(rpc.pack(await self._tables.shortened(assignment)))
            try:
                async for reply in call:
                    match news := rpc.unpack(reply, object):
                        case TaskProgress() | Printed():
                            on_news(news)
                        case Block(_, number):
                            data = await asyncio.to_thread(read_upload, number)
                            block = SuppliedBlock(
                                job=attempt.job, attempt=str(attempt), number=number, data=data
                            )
                            await self._worker.Supply(block, timeout=LIMITS.transfer_s)
                        case _ if isinstance(news, Outcome):
                            outcome = news
            finally:
                call.cancel()
            if isinstance(outcome, Plan):
                await self._closures.take(job, outcome)
            elif isinstance(outcome, Crash) and isinstance(task, StageTask):
                self._closures.doubt(job.id, task.closures)
        except grpc.aio.AioRpcError as error:
            if error.code() in _LINK_IS_DOWN:
                # No fault of the task's. Once the heartbeat stops too, this attempt is stopped.
                await asyncio.sleep(self._policy.silence_s + LIMITS.heartbeat_s)
            return Crash(f"the call to its worker failed ({rpc.reason(error)})")
        return outcome

    async def _supply(self, job: str, environment: JobEnvironment) -> None:
        """A lock for each job, so that one job's large wheels do not hold up another."""
        async with self._supplying[job]:
            if job in self._supplied:
                return
            interpreter = interpreter_for(environment, self.info.interpreters)
            needed = environment.own + environment.dependencies_on(
                interpreter.platform if interpreter else ""
            )
            missing = await self._their_wheels.Missing(names_of(needed), timeout=LIMITS.transfer_s)
            for name in missing.names:
                await self._their_wheels.Put(chunks_of(self._wheels, name))
            self._supplied.add(job)

    async def put_closure(self, job: str, digest: str, pieces: Iterator[bytes]) -> None:
        call = self._worker.PutClosure()
        try:
            await call.write(ClosurePiece(epoch=self._epoch, job=job, digest=digest))
            while data := await asyncio.to_thread(next, pieces, b""):
                await call.write(ClosurePiece(data=data))
            await call.done_writing()
            await call
        finally:
            call.cancel()

    async def drop(self, attempts: tuple[AttemptId, ...]) -> None:
        await self.drop_files(attempts[0].job, map(str, attempts))

    async def drop_files(self, job: str, names: Iterable[str]) -> None:
        if listed := list(names):  # with none, it would end the job
            await self._release(ReleaseRequest(job=job, attempts=listed))

    async def release(self, job: str, *, keep: bool) -> None:
        self._supplied.discard(job)
        self._tables.forget(job)
        self._closures.forget(job)
        self._supplying.pop(job, None)
        await self._release(ReleaseRequest(job=job, keep=keep))

    async def _release(self, request: ReleaseRequest) -> None:
        """A worker that cannot be told says what it holds when it is back."""
        request.epoch = self._epoch
        with suppress(grpc.aio.AioRpcError):
            await self._worker.Release(request, timeout=LIMITS.stop_s)

    async def dismiss(self) -> None:
        with suppress(grpc.aio.AioRpcError):
            await self._worker.Dismiss(Epoch(epoch=self._epoch), timeout=LIMITS.stop_s)

    async def read_file(
        self, job: str, name: str, keys: KeyRange | None = None
    ) -> AsyncIterator[bytes]:
        """Raises FileNotFoundError if the worker does not have it."""
        span = FetchRequest.Keys(low=keys.low, high=keys.high) if keys else None
        request = FetchRequest(job=job, attempts=[name], keys=span)
        async with fetching(self._channel, request) as (header, chunks):
            if UNREADABLE in header.sizes:
                raise FileNotFoundError
            async for chunk in chunks:
                yield chunk


class Links:
    """Keeps a link to each worker on offer, and tells the scheduler who comes and goes."""

    def __init__(
        self,
        epoch: int,
        key: ClusterKey | None,
        wheels: WheelCache,
        closures: ClosureStore,
        tell: Callable[[Event], None],
        spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]],
        policy: Policy,
    ) -> None:
        self._closures, self._spawn, self._policy = closures, spawn, policy
        self._epoch, self._key, self._wheels, self._tell = epoch, key, wheels, tell
        self.attached: dict[str, WorkerLink] = {}
        self.problems: dict[str, str] = {}
        self.any_attached, self.superseded = asyncio.Event(), asyncio.Event()
        self._attaching, self._tables = asyncio.Event(), RunTables(epoch)
        self._offered: dict[str, Member] = {}
        self._keepers: dict[str, asyncio.Task[None]] = {}

    def offer(self, members: Iterable[Member]) -> None:
        # By address: a killed worker stays listed for a while, and its successor may have its port.
        self._offered = {member.address: member for member in members}
        for address in self._offered.keys() - self._keepers.keys():
            self._keepers[address] = self._spawn(self._keep(address))

    async def describe(self) -> ClusterInfo:
        with suppress(TimeoutError):  # a cluster that has only just started may have none yet
            await asyncio.wait_for(self.any_attached.wait(), self._policy.first_worker_s)
        problems = (
            f"the worker at {at} cannot be used: {why}" for at, why in self.problems.items()
        )
        return ClusterInfo(
            tuple(link.info for link in self.attached.values() if not link.info.is_draining),
            tuple(problems),
        )

    async def survey(self, files: LocalFiles) -> InputVisibility:
        sights = await asyncio.gather(*(link.survey(files) for link in self.attached.values()))
        return InputVisibility(
            tuple(sorted({number for sight in sights for number in sight.not_visible}))
        )

    async def read(self, part: Part) -> AsyncIterator[bytes]:
        """Its reader checks it, so trouble on the way only ends it early."""
        with suppress(grpc.aio.AioRpcError, TimeoutError, FileNotFoundError):
            for link in [
                link for link in self.attached.values() if link.address == part.run.address
            ]:
                async for data in link.read_file(part.run.attempt.job, str(part.run.attempt)):
                    yield data

    async def find_slice(self, run: RunRef, keys: KeyRange) -> AsyncIterator[bytes]:
        """Of a job that has ended. Its worker may have another address by now."""
        for link in sorted(self.attached.values(), key=lambda link: link.address != run.address):
            with suppress(FileNotFoundError):
                async for data in link.read_file(run.attempt.job, str(run.attempt), keys):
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
                    self._attaching.clear()
                    await self._attaching.wait()

    async def close(self) -> None:
        for keeper in self._keepers.values():
            keeper.cancel()
        await asyncio.gather(*self._keepers.values(), return_exceptions=True)

    async def _keep(self, address: str) -> None:
        while member := self._offered.get(address):
            problem = await self._hold(member)
            if self.problems.get(address) != problem:
                log.warning("worker unusable", worker=member.name, address=address, reason=problem)
                self.problems[address] = problem
            await asyncio.sleep(LIMITS.heartbeat_s)
        self.problems.pop(address, None)
        del self._keepers[address]

    async def _hold(self, member: Member) -> str:
        """Use the worker for as long as it lasts, and return why it can no longer be used."""
        if self._key is not None and member.fingerprint != self._key.fingerprint:
            return "it has another cluster key. Copy the master's cluster.key to it"
        name = f"{member.name}@{member.address}"
        async with rpc.async_channel(member.address, self._key, self._policy) as channel:
            link = WorkerLink(
                name,
                member.address,
                channel,
                self._epoch,
                self._wheels,
                self._tables,
                self._closures,
                self._policy,
            )
            try:
                async for info in link.heartbeats():
                    if info.protocol != wire.PROTOCOL:
                        return "it runs another version of Cartwheel than the master"
                    if name not in self.attached:
                        self.attached[name] = link
                        self.any_attached.set()
                        self._attaching.set()
                        self.problems.pop(member.address, None)
                        pythons = [interpreter.version for interpreter in info.interpreters]
                        log.info("worker joined", worker=name, slots=info.slots, pythons=pythons)
                        self._tell(WorkerJoined(name, member.address, info))
                    if info.is_draining:
                        self._tell(WorkerDraining(name))
            except (grpc.aio.AioRpcError, TimeoutError, wire.BadMessage) as error:
                if isinstance(error, grpc.aio.AioRpcError) and error.code() == _STALE_EPOCH:
                    self.superseded.set()
                return rpc.reason(error)
            finally:
                if self.attached.pop(name, None):
                    if not self.attached:
                        self.any_attached.clear()
                    log.info("worker lost", worker=name)
                    self._tell(WorkerLost(name))
        return "it has shut down"
