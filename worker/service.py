"""The worker's gRPC service. It serves one master at a time: the one with the latest epoch."""

import asyncio
import hashlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import grpc
import structlog

from cartwheel.common.asyncio_tools import in_thread, is_set_within, uncancellable
from cartwheel.common.metrics import Metric
from cartwheel.common.net import rpc
from cartwheel.common.storage.input_access import copies_among, not_visible_among
from cartwheel.common.storage.sweep import Sweep
from cartwheel.model.execution.failures import Crash, TaskFailure
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.plan import closure_file
from cartwheel.model.execution.reuse import KeptQuery
from cartwheel.model.execution.tasks import Assignment, KeptOrder, Shuffle
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.disks import Cleaning
from cartwheel.proto.common_pb2 import Empty, Envelope
from cartwheel.proto.worker_pb2 import (
    AttemptMessage,
    CheckInputsRequest,
    ClosurePiece,
    Epoch,
    FetchRequest,
    ReleaseRequest,
    RunList,
    SuppliedBlock,
)
from cartwheel.proto.worker_pb2_grpc import WorkerServicer
from cartwheel.worker.attempts import Attempts
from cartwheel.worker.housekeeping import sweep_worker
from cartwheel.worker.shuffle.server import replies_to

log = structlog.get_logger()


class WorkerService(WorkerServicer):
    def __init__(
        self, info: WorkerInfo, attempts: Attempts, folder: Path, *, is_clients_child: bool
    ) -> None:
        self._not_visible_among = copies_among if is_clients_child else not_visible_among
        self._folder = folder
        self._info = info
        self._attempts = attempts
        self._store = attempts.store
        self._latest_epoch = 0
        self._attached_epoch: int | None = None
        self._attachment = asyncio.Lock()
        self._detach = asyncio.Event()
        self._heartbeats_ended = asyncio.Event()
        self.may_go = asyncio.Event()
        self._under_way = self._served_bytes = 0
        self._ended: Counter[str] = Counter()

    async def Attach(self, request: Epoch, context: rpc.Context) -> None:  # type: ignore[override]
        if request.epoch < self._latest_epoch:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, "a later master has taken over"
            )
        self._latest_epoch = request.epoch
        self._detach.set()
        self._detach = detach = asyncio.Event()
        async with self._attachment:
            self._attached_epoch = request.epoch
            log.info("master attached", epoch=request.epoch)
            try:
                await context.write(rpc.pack(replace(self._heartbeat(), jobs=self._store.jobs())))
                while not detach.is_set():
                    await is_set_within(detach, LIMITS.heartbeat_s)
                    await context.write(rpc.pack(self._heartbeat()))
            finally:
                self._attached_epoch = None
                self._heartbeats_ended.set()
                await uncancellable(self._attempts.end_all())
                log.info("master detached", epoch=request.epoch)
                if self._info.is_draining:
                    self.may_go.set()

    @property
    def is_attached(self) -> bool:
        return self._attached_epoch is not None

    def metrics(self) -> list[Metric]:
        info = self._heartbeat()
        ended = dict(self._ended)
        return [
            Metric("attached", "gauge", "1 if it has a master", self.is_attached),
            Metric("slots", "gauge", "Tasks that it can run at once", info.slots),
            Metric("attempts", "gauge", "Attempts under way", self._under_way),
            Metric("attempts_ended", "counter", "Attempts that have ended", ended, "outcome"),
            Metric("served_bytes", "counter", "Runs and parts sent to others", self._served_bytes),
            Metric("disk_free_bytes", "gauge", "Room for runs", info.disk_free),
        ]

    def _heartbeat(self) -> WorkerInfo:
        size, _, free = self._store.disk_usage()
        return replace(
            self._info, disk_free=free, disk_size=size, worked_for=tuple(self._attempts.worked_for)
        )

    async def drain(self) -> None:
        """Take no more work, and return once no job needs this worker."""
        self._info = replace(self._info, is_draining=True)
        if self._attempts.jobs:
            log.info("draining", jobs=self._attempts.jobs)
            await self.may_go.wait()

    def retire(self) -> None:
        """Ask for no more tasks, and free what the idle processes hold. Runs are still served."""
        self._info = replace(self._info, is_retired=True)
        self._attempts.pool.retire()

    async def Dismiss(self, request: Epoch, context: rpc.Context) -> Empty:
        await self._check_epoch(request.epoch, context)
        self.may_go.set()
        return Empty()

    async def say_goodbye(self) -> None:
        """Send the master a last heartbeat, so that it does not take this worker for lost."""
        self._info = replace(self._info, is_draining=True)
        if self.is_attached:
            self._heartbeats_ended.clear()
            self._detach.set()
            await is_set_within(self._heartbeats_ended, LIMITS.heartbeat_s)

    async def detach(self) -> None:
        """Let go of the master, and return once its attempts have stopped."""
        self._detach.set()
        async with self._attachment:
            return

    async def Run(self, request: Envelope, context: rpc.Context) -> None:  # type: ignore[override]
        assignment = rpc.unpack(request, Assignment)
        await self._check_epoch(assignment.epoch, context)
        writing = asyncio.Lock()

        async def write(update: object) -> None:
            async with writing:
                await context.write(rpc.pack(update))

        self._under_way += 1
        try:
            # Cancelling a write, as for a block that is no longer wanted, would end the call.
            outcome = await self._attempts.run(assignment, lambda item: asyncio.shield(write(item)))
        finally:
            self._under_way -= 1
        if isinstance(outcome, Crash) and self._info.is_draining:
            outcome = replace(outcome, is_of_leaving=True)
        self._ended["failed" if isinstance(outcome, TaskFailure) else "won"] += 1
        attempt = assignment.attempt
        log.info(
            "attempt ended", job=attempt.job, attempt=str(attempt), outcome=type(outcome).__name__
        )
        await write(outcome)

    async def PutRuns(self, request: RunList, context: rpc.Context) -> Empty:
        await self._check_epoch(request.epoch, context)
        listed = rpc.unpack(request.runs, Shuffle)
        self._attempts.fetcher.run_lists.setdefault(request.job, {})[listed.run_list] = listed.runs
        return Empty()

    async def PutClosure(
        self, request_iterator: AsyncIterator[ClosurePiece], context: rpc.Context
    ) -> Empty:
        first = await anext(request_iterator)
        await self._check_epoch(first.epoch, context)
        self._store.make_folder(first.job)
        path = self._store.path_of(first.job, closure_file(first.digest))
        found = hashlib.sha256()
        draft = path.with_name(f"{path.name}-{secrets.token_hex(4)}")
        try:
            with draft.open("wb") as file:
                async for piece in request_iterator:
                    found.update(piece.data)
                    await in_thread(file.write, piece.data)
            if found.hexdigest() != first.digest:
                await context.abort(grpc.StatusCode.DATA_LOSS, "a function arrived damaged")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        return Empty()

    async def Supply(self, request: SuppliedBlock, context: rpc.Context) -> Empty:
        self._attempts.supply(request.job, request.attempt, request.number, request.data)
        return Empty()

    async def Tell(self, request: AttemptMessage, context: rpc.Context) -> Empty:
        self._attempts.tell(request.job, request.attempt, rpc.unpack(request.message, object))
        return Empty()

    async def CheckInputs(self, request: CheckInputsRequest, context: rpc.Context) -> Envelope:
        not_visible = await asyncio.to_thread(
            self._not_visible_among, rpc.unpack(request.files, LocalFiles)
        )
        outputs = await self._attempts.reclaim(request.job) if request.job else ()
        return rpc.pack(InputVisibility(not_visible, outputs))

    async def FindKeptWork(self, request: Envelope, context: rpc.Context) -> Envelope:
        query = rpc.unpack(request, KeptQuery)
        return rpc.pack(await asyncio.to_thread(self._attempts.keeper.find, query))

    async def TakeKeptWork(self, request: Envelope, context: rpc.Context) -> Envelope:
        order = rpc.unpack(request, KeptOrder)
        await self._check_epoch(order.epoch, context)
        return rpc.pack(await self._attempts.take_kept_work(order))

    async def Release(self, request: ReleaseRequest, context: rpc.Context) -> Empty:
        await self._check_epoch(request.epoch, context)
        if request.attempts:
            await in_thread(self._store.delete, request.job, request.attempts)
        else:
            await uncancellable(self._attempts.end_job(request.job, keep=request.keep))
        return Empty()

    async def Clean(self, request: Envelope, context: rpc.Context) -> Envelope:
        sweep = await asyncio.to_thread(Sweep, self._folder, rpc.unpack(request, Cleaning))
        return rpc.pack(
            await asyncio.to_thread(sweep.run, "worker", lambda _: sweep_worker(sweep, sweep.root))
        )

    async def fetch(self, request: FetchRequest, context: rpc.Context) -> None:
        replies = replies_to(request, self._store)
        while (reply := await asyncio.to_thread(next, replies, None)) is not None:
            await context.write(reply)
            self._served_bytes += len(reply)

    async def _check_epoch(self, epoch: int, context: rpc.Context) -> None:
        if epoch != self._attached_epoch:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, f"the master of epoch {epoch} is not attached"
            )
