"""The calls that a client makes to a master, which it can find again when another takes over."""

import codecs
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import grpc

from cartwheel.client.console.progress import Listener
from cartwheel.client.inputs.upload import upload_chunks, with_upload
from cartwheel.client.outputs.receiver import Receiver
from cartwheel.client.outputs.spool import Spool
from cartwheel.client.packaging.side_pieces import ByteMeter, Pieces
from cartwheel.client.packaging.side_reader import local_blocks
from cartwheel.client.rpc.job_follower import JobFollower
from cartwheel.client.rpc.job_search import periods_in
from cartwheel.common.net import rpc
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.net.versions import OtherVersion
from cartwheel.common.wheels.cache import WheelCache, is_piece
from cartwheel.common.wheels.service import blocks_of, header_of, names_of, wheel_named
from cartwheel.model import wire
from cartwheel.model.clock import AwakeClock
from cartwheel.model.errors import InvalidRequest, NoSuchJob
from cartwheel.model.execution.commit import CommitResult
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.execution.tasks import KeyRange, RunRef, Shuffle
from cartwheel.model.job.environment import Wheel
from cartwheel.model.job.formats import PAIRS
from cartwheel.model.job.inputs import InputVisibility, LocalFiles
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.model.reporting.disks import Cleaning, Disks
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
from cartwheel.proto.common_pb2 import Empty, WheelChunk
from cartwheel.proto.common_pb2_grpc import WheelsStub
from cartwheel.proto.master_pb2 import Chunk, ClosureName, JobName, PluginName, Span, Withdrawal
from cartwheel.proto.master_pb2_grpc import MasterStub

T = TypeVar("T")


class MasterClient:
    """A connection to the master at `address`. `find` returns the address of its successor.

    A call that fails raises InvalidRequest.
    """

    def __init__(
        self,
        address: str,
        key: ClusterKey | None,
        policy: Policy,
        find: Callable[[], str] | None = None,
    ) -> None:
        self._key = key
        self._policy = policy
        self._find = find
        self._open(address)

    def close(self) -> None:
        self._channel.close()

    # Running a job

    def describe(self) -> ClusterInfo:
        timeout = LIMITS.connect_s + self._policy.first_worker_s
        return self._call(self._stub.Describe, Empty(), ClusterInfo, timeout)

    def check_inputs(self, files: LocalFiles) -> InputVisibility:
        return self._call(self._stub.CheckInputs, rpc.pack(files), InputVisibility)

    def run(
        self, request: JobRequest, wheel_cache: WheelCache, listener: Listener, spool: Spool | None
    ) -> Report:
        """Upload what the job needs, submit it, and follow it until it ends or is detached."""
        receiver = Receiver(request, spool, listener, self._policy)
        with self._explaining_errors(), receiver:
            self._upload_wheels(request, wheel_cache)
            receiver.prepare()
            if request.purpose == "run" and not request.is_resumed:
                request = self._upload_inputs(request, listener)
            following = Following(request.id, takes_output=True, is_owner=True)
            return self._follower(following, receiver, listener).submit(request)

    def upload_pieces(self, pieces: Pieces, wheel_cache: WheelCache, listener: Listener) -> None:
        """Send the master the pieces of side files that it lacks."""
        needed = list(dict.fromkeys(pieces.contents))
        with self._explaining_errors():
            missing = {}
            for piece in self._missing(needed):
                file = pieces.originals.get(piece)
                missing[piece] = (
                    (file.size, local_blocks(file)) if file else _cached(piece, wheel_cache)
                )
            total = sum(size for size, _ in missing.values())
            meter = ByteMeter("sending side files", total, listener)
            for piece, (size, blocks) in missing.items():
                self._put(header_of(piece, size, wheel_cache, needed), meter.counting(blocks))

    def wait(
        self, job: str, listener: Listener, spool: Spool, takes_pairs: bool, deadline: float | None
    ) -> Report:
        """Follow a job that is already submitted, and take its output if its client has gone."""
        details = self.inspect(job)
        if details.report is not None:
            return details.report
        request = details.request
        assert request is not None
        receiver = Receiver(request, spool, listener, self._policy)
        with self._explaining_errors(), receiver:
            takes_output = receiver.can_take() and (takes_pairs or request.format != PAIRS.name)
            following = Following(job, takes_output, is_owner=False)
            return self._follower(following, receiver, listener).wait(deadline)

    def cancel(self, job: str, reason: str) -> None:
        with self._explaining_errors():
            self._stub.Cancel(JobName(job=job, reason=reason), timeout=LIMITS.connect_s)

    def report_committed(self, job: str) -> bool:
        """Say that an earlier client committed the job's output. Return whether that is stored."""
        with self._explaining_errors():
            return self._stub.ReportCommit(rpc.pack(CommitResult(job, None))).is_stored

    # Looking into jobs

    def search(self, search: JobSearch) -> JobList:
        search = replace(search, periods=tuple(periods_in(search.text)))
        return self._call(self._stub.Search, rpc.pack(search), JobList)

    def inspect(self, job: str) -> JobDetails:
        return self._call(self._stub.Inspect, JobName(job=job), JobDetails)

    def view(self, job: str) -> JobView:
        return self._call(self._stub.View, JobName(job=job), JobView, LIMITS.web_s)

    def status(self) -> ClusterStatus:
        return self._call(self._stub.Status, Empty(), ClusterStatus, LIMITS.transfer_s)

    def clean(self, order: Cleaning) -> Disks:
        return self._call(self._stub.Clean, rpc.pack(order), Disks)

    def read_rejects(self, job: str) -> bytes:
        with self._explaining_errors():
            return self._stub.ReadRejects(JobName(job=job)).data

    def read_log(self, job: str, start: int = 0, *, last: int = 0) -> tuple[bytes, bool]:
        """Return the log from `start`, cut to its `last` bytes, and whether the job has ended."""
        with self._explaining_errors():
            text = self._stub.ReadLog(Span(job=job, start=start, last=last))
        return text.data, text.is_over

    def stream_log(self, job: str, *, follow: bool) -> Iterator[str]:
        """Yield the log in pieces. With `follow`, go on until the job ends, under any master."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        start = 0
        since_answer = AwakeClock(LIMITS.stop_s)
        while True:
            try:
                data, is_over = self.read_log(job, start)
            except rpc.MasterUnreachable:
                if not follow or since_answer.now() > self._policy.no_master_s:
                    raise
                try:
                    self._reconnect()
                except OtherVersion:
                    raise
                except InvalidRequest:
                    pass
            else:
                start += len(data)
                since_answer = AwakeClock(LIMITS.stop_s)
                if text := decoder.decode(data, final=is_over):
                    yield text
                if is_over or not follow:
                    return
            time.sleep(LIMITS.heartbeat_s / 2)

    # Published plugins

    def publish(self, plugin: PluginVersion) -> PluginVersion:
        return self._call(self._stub.Publish, rpc.pack(plugin), PluginVersion)

    def unpublish(self, name: str) -> Withdrawal:
        with self._explaining_errors():
            return self._stub.Unpublish(PluginName(name=name))

    def is_withdrawn(self, name: str) -> bool:
        with self._explaining_errors():
            return self._stub.CheckPlugin(PluginName(name=name)).is_withdrawn

    def find_plugin(self, name: str, resuming: str = "") -> PluginVersion:
        wanted = PluginName(name=name, resuming=resuming)
        return self._call(self._stub.FindPlugin, wanted, PluginVersion)

    def plugins(self) -> tuple[PluginVersion, ...]:
        return self._call(self._stub.ListPlugins, Empty(), Plugins).latest

    # Replaying a task

    def failed_task(self, job: str) -> FailedTask:
        return self._call(self._stub.FindFailedTask, JobName(job=job), FailedTask)

    def read_upload(self, job: str, start: int, end: int) -> bytes:
        with self._explaining_errors():
            return self._stub.ReadUpload(Span(job=job, start=start, end=end)).data

    def download_slice(self, run: RunRef, keys: KeyRange, path: Path) -> None:
        self._download(self._stub.ReadSlice(rpc.pack(Shuffle((run,), (1,), keys))), path)

    def download_closure(self, job: str, digest: str, path: Path) -> None:
        self._download(self._stub.ReadClosure(ClosureName(job=job, digest=digest)), path)

    def download_wheel(self, wheel: Wheel, wheel_cache: WheelCache) -> None:
        try:
            with wheel_cache.drafts() as drafts:
                draft = drafts / wheel_cache.path(wheel).name
                self._download(self._wheels.Get(names_of([wheel]).names[0]), draft)
                wheel_cache.add(draft)
        except NoSuchJob as error:  # NOT_FOUND is about the wheel here.
            raise InvalidRequest(f"the master at {self._address} refused: {error}") from None
        except OSError as error:
            raise InvalidRequest(f"the job's files cannot be copied here ({error})") from None

    def _open(self, address: str) -> None:
        self._address = address
        self._channel = rpc.channel(address, self._key, self._policy)
        self._stub = MasterStub(self._channel)
        self._wheels = WheelsStub(self._channel)

    def _reconnect(self) -> MasterStub:
        """Connect to the master that leads now. Raises InvalidRequest while there is none."""
        address = self._find() if self._find else self._address
        self.close()
        self._open(address)
        return self._stub

    def _follower(
        self, following: Following, receiver: Receiver, listener: Listener
    ) -> JobFollower:
        return JobFollower(self._stub, self._reconnect, following, receiver, listener, self._policy)

    def _upload_wheels(self, request: JobRequest, wheel_cache: WheelCache) -> None:
        wheels = request.environment.all_wheels()
        for wheel in self._missing(wheels):
            size, blocks = _cached(wheel, wheel_cache)
            self._put(header_of(wheel, size, wheel_cache, wheels), blocks)

    def _missing(self, wheels: Iterable[Wheel]) -> list[Wheel]:
        # There is no deadline, since the master may first fetch a large piece from its store.
        return list(map(wheel_named, self._wheels.Missing(names_of(wheels)).names))

    def _put(self, header: WheelChunk, blocks: Iterable[bytes]) -> None:
        _stream(self._wheels.Put, header, (WheelChunk(data=data) for data in blocks))

    def _upload_inputs(self, request: JobRequest, listener: Listener) -> JobRequest:
        """Upload the inputs that some worker does not see, and return a request that says so."""
        visibility = self.check_inputs(request.local_files)
        if not visibility.not_visible:
            return request
        request = with_upload(request, visibility)
        chunks = (Chunk(data=data) for data in upload_chunks(request, listener))
        _stream(self._stub.Upload, Chunk(job=request.id), chunks)
        return request

    def _call(
        self, method: Callable[..., Any], sent: object, reply: type[T], timeout: float | None = None
    ) -> T:
        with self._explaining_errors():
            return rpc.unpack(method(sent, timeout=timeout), reply)

    def _download(self, chunks: Iterator[Any], path: Path) -> None:
        with self._explaining_errors(), path.open("wb") as file:
            file.writelines(chunk.data for chunk in chunks)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except wire.BadMessage as error:
            raise OtherVersion(
                f"this client cannot read the answer of the master at {self._address} ({error}), "
                "which runs another version of Cartwheel. Install the same one on both"
            ) from None
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                raise InvalidRequest(error.details()) from None
            if error.code() == grpc.StatusCode.NOT_FOUND:
                raise NoSuchJob(error.details()) from None
            master = f"the master at {self._address}"
            if error.code() not in rpc.LOST:
                raise InvalidRequest(f"{master} refused: {error.details()}") from None
            path = self._key.path if self._key else None
            hint = f", and that {path} is a copy of its cluster key" if path else ""
            raise rpc.MasterUnreachable(
                f"{master} does not answer. Check that it is up and can be reached from here{hint}"
            ) from None


def _cached(wheel: Wheel, cache: WheelCache) -> tuple[int, Iterator[bytes]]:
    """Return the size and the blocks of the client's copy."""
    if cache.has_intact(wheel):
        return cache.path(wheel).stat().st_size, blocks_of(cache.path(wheel))
    if is_piece(wheel):
        raise InvalidRequest("the job's side files are no longer kept. Submit it anew")
    raise InvalidRequest(
        f"the cached {wheel.filename} was damaged or is gone. Submit the plugin again"
    )


def _stream(method: Any, first: T, rest: Iterable[T]) -> None:
    """Make a call that sends these messages. Reading them may raise InvalidRequest."""
    read_errors: list[InvalidRequest] = []
    started: Future[Any] = Future()

    def messages() -> Iterator[T]:
        yield first
        try:
            yield from rest
        except InvalidRequest as error:
            # If this were raised, gRPC would log it and tell us only that the call failed.
            read_errors.append(error)
            started.result().cancel()

    call = method.future(messages())
    started.set_result(call)
    try:
        call.result()
    except grpc.FutureCancelledError:
        raise read_errors[0] from None
    finally:
        call.cancel()
