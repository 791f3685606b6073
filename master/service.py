"""The master's gRPC service. proto/master.proto says what each call takes and gives."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

import grpc

from cartwheel.common.asyncio_tools import in_thread
from cartwheel.common.net import rpc
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.object_store import reason
from cartwheel.common.wheels.service import WheelService
from cartwheel.master.answers import answer
from cartwheel.master.coordinator import Coordinator
from cartwheel.master.housekeeping import sweep_cluster
from cartwheel.master.job_handle import JobHandle
from cartwheel.master.persistence.job_store import JobStore
from cartwheel.master.persistence.lease import Lease, local_masters, other_host_of
from cartwheel.master.persistence.store import Store, name_in
from cartwheel.master.plugin_service import PluginService
from cartwheel.master.scheduler.report import rejects_of
from cartwheel.master.views.cluster import cluster_status
from cartwheel.master.views.jobs import live_view, own_jobs
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.execution.commit import CommitResult, Part, Unrecorded
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.execution.results import rejects_file
from cartwheel.model.execution.tasks import Shuffle
from cartwheel.model.job.inputs import LocalFiles
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.disks import Cleaning
from cartwheel.model.reporting.queries import Following, JobDetails, JobSearch
from cartwheel.model.reporting.report import Accepted, Progress, Report
from cartwheel.proto import master_pb2 as pb
from cartwheel.proto.common_pb2 import Empty, Envelope
from cartwheel.proto.common_pb2_grpc import add_WheelsServicer_to_server
from cartwheel.proto.master_pb2_grpc import add_MasterServicer_to_server


class MasterService(PluginService):
    """Adds the calls about jobs and the cluster."""

    async def Describe(self, request: Empty, context: rpc.Context) -> Envelope:
        return rpc.pack(await self._coordinator.connections.describe())

    async def CheckInputs(self, request: Envelope, context: rpc.Context) -> Envelope:
        return rpc.pack(
            await self._coordinator.connections.check_inputs(rpc.unpack(request, LocalFiles))
        )

    async def Upload(
        self, request_iterator: AsyncIterator[pb.Chunk], context: rpc.Context
    ) -> Empty:
        first = await anext(request_iterator)
        receiving = self._store.files.writing(name_in("uploads", first.job))
        try:
            with ExitStack() as stack:
                file = await in_thread(stack.enter_context, receiving)
                async for chunk in request_iterator:
                    await in_thread(file.write, chunk.data)
                await in_thread(stack.pop_all().close)
        except OSError as error:
            trouble = f"its store cannot take the inputs ({reason(error)})"
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, trouble)
        return Empty()

    async def Submit(self, request: Envelope, context: rpc.Context) -> None:  # type: ignore[override]
        job = rpc.unpack(request, JobRequest)
        try:
            # A job that has begun to be stored must be accepted, even if its client goes.
            handle = await asyncio.shield(self._coordinator.submit(job))
        except InvalidRequest as refusal:
            await context.write(rpc.pack(Report.unstarted(job.name, "refused", str(refusal))))
            return
        master_commits = await asyncio.to_thread(handle.reaches_staging)
        await context.write(rpc.pack(Accepted(job.id, master_commits)))
        if not job.is_detached:
            await self._relay(handle, Following(job.id, takes_output=True, is_owner=True), context)

    async def Follow(self, request: Envelope, context: rpc.Context) -> None:  # type: ignore[override]
        following = rpc.unpack(request, Following)
        job = following.job
        while host := await self._other_host_of(job):
            await context.write(rpc.pack(Progress("running", (), waiting=f"running on {host}")))
            await asyncio.sleep(LIMITS.heartbeat_s)
        await self._coordinator.end_orphans()
        if handle := self._coordinator.jobs.get(job):
            await self._relay(handle, following, context)
            return
        details = await answer(context, lambda: self._queries.details(job))
        if details.report:
            await context.write(rpc.pack(details.report))
            return
        # Another `local` cluster may have taken it from a dead one. The client should ask again.
        has_moved = not self._coordinator.job_store.lease.has_successors and job in local_masters()
        code = grpc.StatusCode.UNAVAILABLE if has_moved else grpc.StatusCode.INVALID_ARGUMENT
        await context.abort(code, f"job {job} is running on another cluster")

    async def ReadPart(self, request: Envelope, context: rpc.Context) -> None:  # type: ignore[override]
        async for data in self._coordinator.connections.read_part(rpc.unpack(request, Part)):
            await context.write(pb.Chunk(data=data))

    async def ReportCommit(self, request: Envelope, context: rpc.Context) -> pb.Acknowledgement:
        result = rpc.unpack(request, CommitResult)
        return pb.Acknowledgement(is_stored=await self._coordinator.committer.take_result(result))

    async def Cancel(self, request: pb.JobName, context: rpc.Context) -> Empty:
        if host := await self._other_host_of(request.job):
            refusal = f"job {request.job} is running on {host}. Cancel it there"
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, refusal)
        if request.job not in self._coordinator.jobs:
            await answer(context, lambda: self._queries.check_cancellable(request.job))
        self._coordinator.cancel(request.job, request.reason)
        return Empty()

    async def Search(self, request: Envelope, context: rpc.Context) -> Envelope:
        await self._coordinator.end_orphans()
        own = own_jobs(self._coordinator)
        search = rpc.unpack(request, JobSearch)
        return rpc.pack(await answer(context, lambda: self._queries.search(search, own)))

    async def Inspect(self, request: pb.JobName, context: rpc.Context) -> Envelope:
        await self._coordinator.end_orphans()
        handle = self._coordinator.jobs.get(request.job)
        if handle and handle.journal:
            return rpc.pack(JobDetails(handle.request, handle.report))
        return rpc.pack(await answer(context, lambda: self._queries.details(request.job)))

    async def View(self, request: pb.JobName, context: rpc.Context) -> Envelope:
        await self._coordinator.end_orphans()
        view = live_view(self._coordinator, request.job)
        return await answer(context, lambda: rpc.pack(view or self._queries.view(request.job)))

    async def Status(self, request: Empty, context: rpc.Context) -> Envelope:
        return rpc.pack(cluster_status(self._coordinator))

    async def Clean(self, request: Envelope, context: rpc.Context) -> Envelope:
        return rpc.pack(await sweep_cluster(self._coordinator, rpc.unpack(request, Cleaning)))

    async def ReadLog(self, request: pb.Span, context: rpc.Context) -> pb.LogText:
        await self._coordinator.end_orphans()
        handle = self._coordinator.jobs.get(request.job)
        has_report = handle is not None and handle.report is not None
        data, is_over = await answer(
            context, lambda: self._queries.log_from(request.job, request.start, request.last)
        )
        return pb.LogText(data=data, is_over=is_over or has_report)

    async def ReadRejects(self, request: pb.JobName, context: rpc.Context) -> pb.Chunk:
        if handle := self._coordinator.jobs.get(request.job):
            return pb.Chunk(data=await asyncio.to_thread(rejects_file, rejects_of(handle.job)))
        return pb.Chunk(data=await answer(context, lambda: self._queries.rejects(request.job)))

    async def FindFailedTask(self, request: pb.JobName, context: rpc.Context) -> Envelope:
        return rpc.pack(await answer(context, lambda: self._queries.failed_task(request.job)))

    async def ReadUpload(self, request: pb.Span, context: rpc.Context) -> pb.Chunk:
        def read() -> bytes:
            return self._store.files.read(
                name_in("uploads", request.job), request.start, request.end
            )

        return pb.Chunk(data=await answer(context, read))

    async def ReadSlice(self, request: Envelope, context: rpc.Context) -> None:  # type: ignore[override]
        shuffle = rpc.unpack(request, Shuffle)
        try:
            async for data in self._coordinator.connections.read_slice(
                shuffle.runs[0], shuffle.keys
            ):
                await context.write(pb.Chunk(data=data))
        except InvalidRequest as refusal:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))

    async def ReadClosure(self, request: pb.ClosureName, context: rpc.Context) -> None:  # type: ignore[override]
        closures = self._coordinator.closures
        pieces = await answer(context, lambda: closures.read(request.job, request.digest))
        while data := await answer(context, lambda: next(pieces, b"")):
            await context.write(pb.Chunk(data=data))

    async def _other_host_of(self, job: str) -> str | None:
        """A `local` master shares its store with those of all the hosts that share its home."""
        if job in self._coordinator.jobs or self._coordinator.job_store.lease.has_successors:
            return None
        return await asyncio.to_thread(other_host_of, job)

    async def _relay(self, handle: JobHandle, following: Following, context: rpc.Context) -> None:
        """Send a client the job's progress and any commit requests, and last its report."""
        told: set[str] = set()
        with self._coordinator.following(handle, following) as requests:
            while handle.report is None:
                if requests:
                    await context.write(rpc.pack(requests.popleft()))
                elif await handle.changes_within(LIMITS.progress_s):
                    continue
                elif progress := self._coordinator.progress(handle.id):
                    await context.write(rpc.pack(progress))
                    if progress.phase == "waiting for workers":
                        await self._explain_wait(told, context)
        if handle.staging_is_proof:
            await context.write(rpc.pack(Unrecorded()))
        await context.write(rpc.pack(handle.report))

    async def _explain_wait(self, told: set[str], context: rpc.Context) -> None:
        """Tell the client why workers cannot be used, once for each reason."""
        complaints = self._coordinator.connections.complaints()
        if news := tuple(text for why, text in complaints.items() if why not in told):
            told.update(complaints)
            await context.write(rpc.pack(ClusterInfo((), news)))


@asynccontextmanager
async def serving_master(
    server: grpc.aio.Server,
    store: Store,
    lease: Lease,
    key: ClusterKey | None,
    policy: Policy,
    workers_key: ClusterKey | None = None,
) -> AsyncIterator[Coordinator]:
    """Run a master. Leave the block once it is `broken`, which then raises CartwheelError.

    A `workers_key` is only for connections, so the store does not depend on it.
    """
    coordinator = Coordinator(JobStore(store, lease, key, policy), workers_key or key, policy)
    service = MasterService(coordinator)
    add_MasterServicer_to_server(service, server)
    add_WheelsServicer_to_server(WheelService(store.wheels, store.keep_wheels), server)
    tidying = asyncio.create_task(service.tidy_registry())
    try:
        await coordinator.open()
        await server.start()
        yield coordinator
    finally:
        tidying.cancel()
        await coordinator.close()
        await server.stop(LIMITS.progress_s)  # long enough for reports that are on their way
    if coordinator.broken.is_set():
        raise CartwheelError("the master has broken down, for the reason given above")
