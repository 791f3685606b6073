"""The calls that a client makes to a master, which it can find again when another takes over."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import grpc

from cartwheel.client.console.progress import Listener
from cartwheel.client.inputs.upload import upload_chunks, with_upload
from cartwheel.client.outputs.receiver import Receiver
from cartwheel.client.rpc.job_follower import Follower
from cartwheel.client.summary import Spool
from cartwheel.common.net import rpc
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.service import chunks_of, names_of, wheel_named
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitResult
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.execution.tasks import KeyRange, RunRef, Shuffle
from cartwheel.model.job.environment import Wheel
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.queries import (
    ClusterStatus,
    FailedTask,
    Following,
    JobDetails,
    JobList,
    JobSearch,
    JobView,
    Plugins,
)
from cartwheel.model.reporting.registry import PluginVersion
from cartwheel.model.reporting.report import Report
from cartwheel.proto.common_pb2 import Empty
from cartwheel.proto.common_pb2_grpc import WheelsStub
from cartwheel.proto.master_pb2 import Chunk, ClosureName, Greeting, JobName, PluginName, Span
from cartwheel.proto.master_pb2_grpc import MasterStub


class MasterClient:
    """Without `find`, only that address is tried."""

    def __init__(
        self,
        address: str,
        key: ClusterKey | None,
        policy: Policy = Policy(),
        find: Callable[[], str] | None = None,
    ) -> None:
        self._key, self.policy, self._find = key, policy, find
        self._open(address)

    @property
    def has_successors(self) -> bool:
        return self._find is not None

    def close(self) -> None:
        self._channel.close()

    def describe(self) -> ClusterInfo:
        patience = LIMITS.connect_s + self.policy.first_worker_s
        with self._asking():
            reply = self._master.Describe(Greeting(protocol=wire.PROTOCOL), timeout=patience)
        return rpc.unpack(reply, ClusterInfo)

    def run(
        self, request: JobRequest, wheel_cache: WheelCache, listener: Listener, spool: Spool | None
    ) -> Report:
        with self._asking(), Receiver(request, spool, listener) as receiver:
            self._upload_wheels(request, wheel_cache)
            receiver.prepare()
            if request.purpose == "run" and not request.is_resumed:
                request = self._upload_inputs(request, listener)
            follower = self._follower(
                Following(request.id, True, is_owner=True), receiver, listener
            )
            return follower.submit(request)

    def wait(self, job: str, listener: Listener, spool: Spool, takes_pairs: bool) -> Report:
        if (details := self.inspect(job)).report is not None:
            return details.report
        assert details.request is not None
        with self._asking(), Receiver(details.request, spool, listener) as receiver:
            takes = receiver.can_take() and (takes_pairs or details.request.format != "pairs")
            return self._follower(Following(job, takes, is_owner=False), receiver, listener).wait()

    def cancel(self, job: str, reason: str) -> None:
        with self._asking():
            self._master.Cancel(JobName(job=job, reason=reason), timeout=LIMITS.connect_s)

    def report_published(self, job: str) -> None:
        """For a client that was killed before it could say so."""
        with self._asking():
            self._master.Settle(rpc.pack(CommitResult(job, None)))

    def search(self, search: JobSearch) -> JobList:
        with self._asking():
            return rpc.unpack(self._master.Search(rpc.pack(search)), JobList)

    def inspect(self, job: str) -> JobDetails:
        with self._asking():
            return rpc.unpack(self._master.Inspect(JobName(job=job)), JobDetails)

    def view(self, job: str) -> JobView:
        with self._asking():
            return rpc.unpack(self._master.View(JobName(job=job)), JobView)

    def status(self) -> ClusterStatus:
        with self._asking():
            return rpc.unpack(
                self._master.Status(Empty(), timeout=LIMITS.transfer_s), ClusterStatus
            )

    def survey(self, files: LocalFiles) -> InputVisibility:
        with self._asking():
            return rpc.unpack(self._master.Survey(rpc.pack(files)), InputVisibility)

    def publish(self, plugin: PluginVersion) -> PluginVersion:
        with self._asking():
            return rpc.unpack(self._master.Publish(rpc.pack(plugin)), PluginVersion)

    def find_plugin(self, name: str) -> PluginVersion:
        with self._asking():
            return rpc.unpack(self._master.FindPlugin(PluginName(name=name)), PluginVersion)

    def plugins(self) -> tuple[PluginVersion, ...]:
        with self._asking():
            return rpc.unpack(self._master.ListPlugins(Empty()), Plugins).latest

    def read_log(self, job: str, start: int, *, last: int = 0) -> tuple[bytes, bool]:
        with self._asking():
            text = self._master.ReadLog(Span(job=job, start=start, last=last))
        return text.data, text.is_over

    def read_rejects(self, job: str) -> bytes:
        with self._asking():
            return self._master.ReadRejects(JobName(job=job)).data

    def failed_task(self, job: str) -> FailedTask:
        with self._asking():
            return rpc.unpack(self._master.FindFailedTask(JobName(job=job)), FailedTask)

    def read_upload(self, job: str, start: int, end: int) -> bytes:
        with self._asking():
            return self._master.ReadUpload(Span(job=job, start=start, end=end)).data

    def download_slice(self, run: RunRef, keys: KeyRange, path: Path) -> None:
        with self._asking(), path.open("wb") as file:
            chunks = self._master.ReadSlice(rpc.pack(Shuffle((run,), (1,), keys)))
            file.writelines(chunk.data for chunk in chunks)

    def download_closure(self, job: str, digest: str, path: Path) -> None:
        with self._asking(), path.open("wb") as file:
            chunks = self._master.ReadClosure(ClosureName(job=job, digest=digest))
            file.writelines(chunk.data for chunk in chunks)

    def download_wheel(self, wheel: Wheel, wheel_cache: WheelCache) -> None:
        with self._asking(), wheel_cache.drafts() as drafts:
            with (draft := drafts / wheel_cache.path(wheel).name).open("wb") as file:
                file.writelines(
                    chunk.data for chunk in self._wheels.Get(names_of([wheel]).names[0])
                )
            wheel_cache.add(draft)

    def reconnect(self) -> MasterStub:
        """Raises Refused while there is no master."""
        address = self._find() if self._find else self._address
        self.close()
        self._open(address)
        return self._master

    def _open(self, address: str) -> None:
        self._address, self._channel = address, rpc.channel(address, self._key, self.policy)
        self._master, self._wheels = MasterStub(self._channel), WheelsStub(self._channel)

    def _follower(self, following: Following, receiver: Receiver, listener: Listener) -> Follower:
        return Follower(self._master, self.reconnect, following, receiver, listener, self.policy)

    def _upload_wheels(self, request: JobRequest, wheel_cache: WheelCache) -> None:
        wheels = names_of(request.environment.all_wheels())
        for name in self._wheels.Missing(wheels, timeout=LIMITS.transfer_s).names:
            if not wheel_cache.has_intact(wheel_named(name)):
                raise InvalidRequest(
                    f"the cached {name.filename} was damaged or is gone. Submit the plugin again"
                )
            self._wheels.Put(chunks_of(wheel_cache, name))

    def _upload_inputs(self, request: JobRequest, listener: Listener) -> JobRequest:
        sight = self.survey(request.local_files)
        if not sight.not_visible:
            return request
        request = with_upload(request, sight)
        refusals: list[InvalidRequest] = []

        def chunks() -> Iterator[Chunk]:
            yield Chunk(job=request.id)
            try:
                yield from (Chunk(data=data) for data in upload_chunks(request, listener))
            except (
                InvalidRequest
            ) as refusal:  # gRPC would log it, and tell us only that the call failed
                refusals.append(refusal)
                upload.result().cancel()

        upload: Future[Any] = Future()
        upload.set_result(call := self._master.Upload.future(chunks()))
        try:
            call.result()
        except grpc.FutureCancelledError:
            raise refusals[0] from None
        finally:
            call.cancel()
        return request

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: grpc.RpcError) -> InvalidRequest:
        if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
            return InvalidRequest(error.details())
        if error.code() not in rpc.LOST:
            return InvalidRequest(f"the master at {self._address} refused: {error.details()}")
        path = self._key.path if self._key else None
        hint = f", and that {path} is a copy of its cluster key" if path else ""
        return rpc.MasterUnreachable(
            f"the master at {self._address} does not answer. "
            f"Check that it is up and can be reached from here{hint}"
        )
