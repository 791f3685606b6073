"""The master's calls to one worker."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import grpc

from cartwheel.common.discovery.interface import Member
from cartwheel.common.net import rpc
from cartwheel.common.net.fetch_rpc import UNREADABLE, fetching
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.common.wheels.sender import WheelSender
from cartwheel.master.connections.closures import ClosureStore, HeldClosures
from cartwheel.master.connections.run_lists import RunListCache, SentRunLists
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model import wire
from cartwheel.model.execution.failures import Crash, Outcome
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.plan import Plan
from cartwheel.model.execution.portions import StopEarly
from cartwheel.model.execution.rates import TurnsGiven, TurnsWanted
from cartwheel.model.execution.results import TaskProgress, TaskResult
from cartwheel.model.execution.reuse import KeptAnswer, KeptQuery
from cartwheel.model.execution.task_protocol import Printed
from cartwheel.model.execution.tasks import (
    Assignment,
    AttemptId,
    KeptOrder,
    KeyRange,
    PlanTask,
    StageTask,
)
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.inputs import NO_LOCAL_FILES, Block, InputVisibility, LocalFiles, is_url
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.disks import Cleaning, Disk
from cartwheel.proto import worker_pb2 as pb
from cartwheel.proto.worker_pb2_grpc import WorkerStub

STALE_EPOCH = grpc.StatusCode.FAILED_PRECONDITION
_CONNECTION_IS_DOWN = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, STALE_EPOCH}


@contextmanager
def _unless_unanswered() -> Iterator[None]:
    """Pass over a call that fails. A lost worker's channel cancels its calls, and refuses more."""
    try:
        with suppress(grpc.aio.AioRpcError, grpc.aio.UsageError):
            yield
    except asyncio.CancelledError:
        if (caller := asyncio.current_task()) and caller.cancelling():
            raise


def name_of(member: Member) -> str:
    """Return what the scheduler and the jobs' histories call the worker."""
    return f"{member.name}@{member.address}"


@dataclass(eq=False, repr=False)
class WorkerConnection:
    member: Member
    _channel: grpc.aio.Channel
    _epoch: int
    _wheels: WheelCache
    _run_list_cache: RunListCache
    _closure_store: ClosureStore
    _policy: Policy

    def __post_init__(self) -> None:
        self.name = name_of(self.member)
        self.info = WorkerInfo(wire.PROTOCOL, 0, ())
        # Whether it has said that it is going, or has been told to
        self.is_leaving = False
        self._worker = WorkerStub(self._channel)
        self._wheel_sender = WheelSender(self._channel, self._wheels)
        # There is a lock for each job, so that one job's large wheels do not hold up another.
        self._sending_wheels: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._jobs_with_wheels: set[str] = set()
        self._all_seen = NO_LOCAL_FILES, 0.0
        self._run_lists = SentRunLists(self._run_list_cache, self._worker.PutRuns)
        self._closures = HeldClosures(self._closure_store, self)

    async def heartbeats(self) -> AsyncIterator[WorkerInfo]:
        call = self._worker.Attach(pb.Epoch(epoch=self._epoch))
        async for reply in rpc.replies(call, silence_s=self._policy.silence_s):
            self.info = rpc.unpack(reply, WorkerInfo)
            yield self.info

    async def check_inputs(self, files: LocalFiles, job: str = "") -> InputVisibility:
        """Ask which of the files the worker sees. One that does not answer sees none.

        A client asks just before it submits. If the worker saw all then, the job need not have it
        look again, since a task checks each file as it reads it.
        """
        seen, seen_at = self._all_seen
        self._all_seen = NO_LOCAL_FILES, 0.0
        is_recent = time.monotonic() - seen_at < LIMITS.inputs_seen_s
        is_known = bool(job) and is_recent and seen == files
        with _unless_unanswered():
            asked = rpc.pack(NO_LOCAL_FILES if is_known else files)
            request = pb.CheckInputsRequest(job=job, files=asked)
            reply = await self._worker.CheckInputs(request, timeout=LIMITS.input_check_s)
            visibility = rpc.unpack(reply, InputVisibility)
            if not (job or visibility.not_visible):
                self._all_seen = files, time.monotonic()
            return visibility
        return InputVisibility(tuple(range(len(files.paths))))

    async def find_kept_work(self, query: KeptQuery) -> KeptAnswer | None:
        with _unless_unanswered():
            reply = await self._worker.FindKeptWork(rpc.pack(query), timeout=LIMITS.transfer_s)
            return rpc.unpack(reply, KeptAnswer)
        return None

    async def take_kept_work(self, order: KeptOrder) -> list[TaskResult | None]:
        with _unless_unanswered():
            if order.tasks:
                return rpc.unpack(await self._worker.TakeKeptWork(rpc.pack(order)), list)
        return [None] * len(order.tasks)

    async def run(
        self,
        job: Job,
        assignment: Assignment,
        on_update: Callable[[TaskProgress | Printed], None],
        read_upload: Callable[[int], bytes],
        give_turns: Callable[[TurnsWanted], TurnsGiven],
    ) -> Outcome:
        """Send the worker what it lacks, and run the attempt there. Cancelling this kills it."""
        attempt = assignment.attempt
        task = assignment.task
        outcome: Outcome = Crash("the worker gave no outcome")
        try:
            await self._send_wheels(attempt.job, assignment.environment)
            if isinstance(task, PlanTask):
                await self._closures.drop_unneeded(job)
            else:
                await self._closures.supply(job, task.closures)
            call = self._worker.Run(rpc.pack(await self._run_lists.shortened(assignment)))
            try:
                async for reply in call:
                    update = rpc.unpack(reply, object)
                    match update:
                        case TaskProgress() | Printed():
                            on_update(update)
                        case Block(_, number):
                            data = await asyncio.to_thread(read_upload, number)
                            block = pb.SuppliedBlock(
                                job=attempt.job, attempt=str(attempt), number=number, data=data
                            )
                            await self._worker.Supply(block, timeout=LIMITS.transfer_s)
                        case TurnsWanted():
                            await self._tell(attempt, give_turns(update))
                        case _ if isinstance(update, Outcome):
                            outcome = update
            finally:
                call.cancel()
            if isinstance(outcome, Plan):
                await self._closures.take(job, outcome)
            elif isinstance(outcome, Crash) and isinstance(task, StageTask):
                self._closures.mark_missing(job.id, task.closures)
        except grpc.aio.AioRpcError as error:
            if error.code() in _CONNECTION_IS_DOWN:
                # The task is not at fault. Once the heartbeat stops too, this attempt is stopped.
                await asyncio.sleep(self._policy.silence_s + LIMITS.heartbeat_s)
            return Crash(f"the call to its worker failed ({rpc.reason(error)})")
        return outcome

    async def ask_to_stop_early(self, attempt: AttemptId) -> None:
        """If this is lost, the attempt only runs to its end."""
        with suppress(grpc.aio.AioRpcError):
            await self._tell(attempt, StopEarly())

    async def _tell(self, attempt: AttemptId, message: StopEarly | TurnsGiven) -> None:
        told = pb.AttemptMessage(job=attempt.job, attempt=str(attempt), message=rpc.pack(message))
        await self._worker.Tell(told, timeout=LIMITS.transfer_s)

    async def _send_wheels(self, job: str, environment: JobEnvironment) -> None:
        async with self._sending_wheels[job]:
            if job in self._jobs_with_wheels:
                return
            interpreter = interpreter_for(environment, self.info.interpreters)
            needed = environment.wheels_for(interpreter.platform if interpreter else "")
            await self._wheel_sender.send(needed)
            self._jobs_with_wheels.add(job)

    async def put_closure(self, job: str, digest: str, pieces: Iterator[bytes]) -> None:
        call = self._worker.PutClosure()
        try:
            await call.write(pb.ClosurePiece(epoch=self._epoch, job=job, digest=digest))
            while data := await asyncio.to_thread(next, pieces, b""):
                await call.write(pb.ClosurePiece(data=data))
            await call.done_writing()
            await call
        finally:
            call.cancel()

    async def drop_files(self, job: str, names: Iterable[str]) -> None:
        if listed := list(names):  # with none, it would end the job
            await self._release(pb.ReleaseRequest(job=job, attempts=listed))

    async def release(self, job: str, *, keep: bool) -> None:
        self._jobs_with_wheels.discard(job)
        self._run_lists.forget(job)
        self._closures.forget(job)
        self._sending_wheels.pop(job, None)
        await self._release(pb.ReleaseRequest(job=job, keep=keep))

    async def _release(self, request: pb.ReleaseRequest) -> None:
        """Send the request. A worker that misses it says what it holds when it is back."""
        request.epoch = self._epoch
        with _unless_unanswered():
            await self._worker.Release(request, timeout=LIMITS.stop_s)

    async def clean(self, order: Cleaning) -> Disk:
        owner = f"worker {self.member.name}"
        timeout = LIMITS.connect_s if order.older_than_s is None else None
        with _unless_unanswered():
            reply = await self._worker.Clean(rpc.pack(order), timeout=timeout)
            return replace(rpc.unpack(reply, Disk), owner=owner)
        return Disk(owner, trouble="it did not answer")

    async def dismiss(self) -> None:
        with _unless_unanswered():
            await self._worker.Dismiss(pb.Epoch(epoch=self._epoch), timeout=LIMITS.stop_s)

    async def read_file(
        self, job: str, name: str, keys: KeyRange | None = None
    ) -> AsyncIterator[bytes]:
        """Yield a file of the job's, or its blocks for `keys`. Raises FileNotFoundError."""
        span = pb.FetchRequest.Keys(low=keys.low, high=keys.high) if keys else None
        request = pb.FetchRequest(job=job, attempts=[name], keys=span)
        async with fetching(self._channel, request) as (header, chunks):
            if UNREADABLE in header.sizes:
                raise FileNotFoundError
            async for chunk in chunks:
                yield chunk


async def ask_for_kept_work(
    workers: Sequence[WorkerConnection], query: KeptQuery
) -> dict[str, KeptAnswer]:
    """Return the answers by worker. About a URL, one answer stands for all."""
    if not (query.place and is_url(query.place)):
        found = await asyncio.gather(*(worker.find_kept_work(query) for worker in workers))
        return {worker.name: one for worker, one in zip(workers, found, strict=True) if one}
    answer = None
    for worker in workers:
        answer = await worker.find_kept_work(query) or answer
        if answer and not answer.trouble:
            break
    return {worker.name: answer for worker in workers if answer}
