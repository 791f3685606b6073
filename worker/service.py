"""The worker's gRPC face. It serves one master at a time: the one with the latest epoch."""

import asyncio
import hashlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import grpc
import structlog

from cartwheel.common.asyncio_tools import in_thread, uncancellable
from cartwheel.common.metrics import Metric
from cartwheel.common.net import rpc
from cartwheel.common.net.fetch_rpc import add_fetch_to_server
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.input_access import not_visible_among
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import interpreters
from cartwheel.common.wheels.service import WheelService
from cartwheel.model import wire
from cartwheel.model.execution.failures import TaskFailure
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.plan import closure_file
from cartwheel.model.execution.tasks import Assignment, Shuffle
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.proto.common_pb2 import Empty, Envelope
from cartwheel.proto.common_pb2_grpc import add_WheelsServicer_to_server
from cartwheel.proto.worker_pb2 import (
    ClosurePiece,
    Epoch,
    FetchRequest,
    ReleaseRequest,
    RunTable,
    SuppliedBlock,
    SurveyRequest,
)
from cartwheel.proto.worker_pb2_grpc import WorkerServicer, add_WorkerServicer_to_server
from cartwheel.worker.attempts import Attempts
from cartwheel.worker.environments.leases import JobVenvs
from cartwheel.worker.environments.venvs import Venvs
from cartwheel.worker.processes.pool import ProcessPool
from cartwheel.worker.processes.watchdog import default_task_memory
from cartwheel.worker.shuffle.channels import Peers
from cartwheel.worker.shuffle.fetcher import ShuffleService
from cartwheel.worker.shuffle.store import ShuffleStore

log = structlog.get_logger()


class WorkerService(WorkerServicer):
    def __init__(
        self, info: WorkerInfo, attempts: Attempts, holdings: ShuffleStore, outputs: ShuffleService
    ) -> None:
        self._info = info
        self._attempts, self._holdings, self._outputs = attempts, holdings, outputs
        self._latest_epoch = self._under_way = self._served_bytes = 0
        self._ended: Counter[str] = Counter()
        self._attached_epoch: int | None = None
        self._attachment = asyncio.Lock()
        self._detach, self._may_go = asyncio.Event(), asyncio.Event()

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
                await context.write(
                    rpc.pack(replace(self._heartbeat(), jobs=self._holdings.jobs()))
                )
                while not detach.is_set():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(LIMITS.heartbeat_s):
                            await detach.wait()
                    await context.write(rpc.pack(self._heartbeat()))
            finally:
                self._attached_epoch = None
                await uncancellable(self._attempts.end_all())
                log.info("master detached", epoch=request.epoch)
                if self._info.is_draining:
                    self._may_go.set()

    def metrics(self) -> list[Metric]:
        info = self._heartbeat()
        return [
            Metric(
                "attached", "gauge", "1 if it has a master", int(self._attached_epoch is not None)
            ),
            Metric("slots", "gauge", "Tasks that it can run at once", info.slots),
            Metric("attempts", "gauge", "Attempts under way", self._under_way),
            Metric(
                "attempts_ended",
                "counter",
                "Attempts that have ended",
                dict(self._ended),
                "outcome",
            ),
            Metric("served_bytes", "counter", "Runs and parts sent to others", self._served_bytes),
            Metric("disk_free_bytes", "gauge", "Room for runs", info.disk_free),
        ]

    def _heartbeat(self) -> WorkerInfo:
        size, _, free = self._holdings.disk_usage()
        return replace(self._info, disk_free=free, disk_size=size)

    async def drain(self) -> None:
        """Take no more work, and return once no job needs this worker."""
        self._info = replace(self._info, is_draining=True)
        if self._attempts.jobs:
            log.info("draining", jobs=self._attempts.jobs)
            await self._may_go.wait()

    async def Dismiss(self, request: Epoch, context: rpc.Context) -> Empty:
        await self._check_epoch(request.epoch, context)
        self._may_go.set()
        return Empty()

    async def keep_house(self) -> None:
        while True:
            await asyncio.to_thread(self._holdings.expire, self._attempts.jobs)
            await asyncio.sleep(LIMITS.housekeeping_s)

    async def detached(self) -> None:
        self._detach.set()
        async with self._attachment:
            return

    async def Run(self, request: Envelope, context: rpc.Context) -> None:  # type: ignore[override]
        assignment = rpc.unpack(request, Assignment)
        await self._check_epoch(assignment.epoch, context)
        writing = asyncio.Lock()

        async def write(news: object) -> None:
            async with writing:
                await context.write(rpc.pack(news))

        self._under_way += 1
        try:
            # Shielded: a block that is no longer wanted must not cancel the whole call.
            outcome = await self._attempts.run(assignment, lambda news: asyncio.shield(write(news)))
        finally:
            self._under_way -= 1
        self._ended["failed" if isinstance(outcome, TaskFailure) else "won"] += 1
        job, attempt = assignment.attempt.job, str(assignment.attempt)
        log.info("attempt ended", job=job, attempt=attempt, outcome=type(outcome).__name__)
        await write(outcome)

    async def PutRuns(self, request: RunTable, context: rpc.Context) -> Empty:
        await self._check_epoch(request.epoch, context)
        self._outputs.add_table(request.job, rpc.unpack(request.runs, Shuffle))
        return Empty()

    async def PutClosure(
        self, request_iterator: AsyncIterator[ClosurePiece], context: rpc.Context
    ) -> Empty:
        first = await anext(request_iterator)
        await self._check_epoch(first.epoch, context)
        path, found = (
            self._holdings.path_of(first.job, closure_file(first.digest)),
            hashlib.sha256(),
        )
        path.parent.mkdir(exist_ok=True)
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

    async def Survey(self, request: SurveyRequest, context: rpc.Context) -> Envelope:
        not_visible = await asyncio.to_thread(
            not_visible_among, rpc.unpack(request.files, LocalFiles)
        )
        holdings = await self._attempts.take_up(request.job) if request.job else ()
        return rpc.pack(InputVisibility(not_visible, holdings))

    async def Release(self, request: ReleaseRequest, context: rpc.Context) -> Empty:
        await self._check_epoch(request.epoch, context)
        if request.attempts:
            await in_thread(self._holdings.delete, request.job, request.attempts)
        else:
            await uncancellable(self._attempts.end_job(request.job, keep=request.keep))
        return Empty()

    async def fetch(self, request: FetchRequest, context: rpc.Context) -> None:
        replies = self._outputs.serve(request)
        while (reply := await asyncio.to_thread(next, replies, None)) is not None:
            await context.write(reply)
            self._served_bytes += len(reply)

    async def _check_epoch(self, epoch: int, context: rpc.Context) -> None:
        if epoch != self._attached_epoch:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, f"the master of epoch {epoch} is not attached"
            )


@dataclass(frozen=True)
class WorkerSettings:
    folder: Path
    slots: int
    pythons: Iterable[str] = ()
    task_memory: int | None = None
    policy: Policy = Policy()


@asynccontextmanager
async def serving_worker(
    server: grpc.aio.Server, settings: WorkerSettings, key: ClusterKey | None
) -> AsyncIterator[WorkerService]:
    folder, offered = settings.folder, interpreters(settings.pythons)
    with scratch_folder(folder / "scratch") as scratch:
        wheels, holdings = WheelCache(folder / "wheels"), ShuffleStore(folder / "runs")
        outputs = ShuffleService(holdings, peers := Peers(key, settings.policy))
        venvs = JobVenvs(Venvs(folder / "venvs", wheels, offered))
        pool = ProcessPool(
            settings.slots,
            scratch,
            settings.task_memory or default_task_memory(),
            settings.policy.stuck_s,
        )
        attempts = Attempts(venvs, pool, holdings, outputs, scratch)
        info = WorkerInfo(wire.PROTOCOL, settings.slots, tuple(offered))
        service = WorkerService(info, attempts, holdings, outputs)
        add_WorkerServicer_to_server(service, server)
        add_fetch_to_server(service.fetch, server)
        add_WheelsServicer_to_server(WheelService(wheels), server)
        await server.start()
        housekeeping = asyncio.create_task(service.keep_house())
        try:
            yield service
        finally:
            housekeeping.cancel()
            await server.stop(None)
            await service.detached()
            await peers.close()
