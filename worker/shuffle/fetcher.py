"""The outputs that a worker holds: partitioning them by key range, serving and fetching them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import grpc

from cartwheel.common.asyncio_tools import in_thread
from cartwheel.common.net import rpc
from cartwheel.common.net.fetch_rpc import UNREADABLE, fetching
from cartwheel.engine.shuffle.run_file import DamagedRun, Run
from cartwheel.model.execution.failures import Crash, RunsLost, TaskFailureError
from cartwheel.model.execution.task_protocol import Slice
from cartwheel.model.execution.tasks import KeyRange, RunRef, Shuffle
from cartwheel.model.limits import LIMITS
from cartwheel.proto.worker_pb2 import FetchHeader, FetchRequest
from cartwheel.worker.shuffle.channels import (
    Peers,
    compressed_if_shrinking,
    decompressed,
    is_worth_compressing,
)
from cartwheel.worker.shuffle.store import ShuffleStore


class ShuffleService:
    def __init__(self, holdings: ShuffleStore, peers: Peers) -> None:
        self._holdings, self._peers = holdings, peers
        self._tables: defaultdict[str, dict[int | None, tuple[RunRef, ...]]] = defaultdict(dict)

    def add_table(self, job: str, table: Shuffle) -> None:
        self._tables[job][table.table] = table.runs

    def forget_tables(self, job: str | None = None) -> None:
        for each in [job] if job else list(self._tables):
            self._tables.pop(each, None)

    def serve(self, request: FetchRequest) -> Iterator[bytes]:
        """The replies to a fetch."""
        keys = KeyRange(request.keys.low, request.keys.high) if request.HasField("keys") else None
        paths = [self._holdings.path_of(request.job, attempt) for attempt in request.attempts]
        spans = [_span(path, keys) for path in paths]
        is_compressed, chunks = False, _chunks_of(paths, spans)
        if request.may_compress:
            is_compressed, chunks = compressed_if_shrinking(chunks)
        sizes = [UNREADABLE if span is None else len(span) for span in spans]
        yield FetchHeader(sizes=sizes, is_compressed=is_compressed).SerializeToString()
        yield from chunks

    async def gather(self, job: str, shuffle: Shuffle, scratch: Path) -> tuple[Slice, ...]:
        """The shuffle's slices, on this disk: ours in place, and others' fetched into `scratch`."""
        if shuffle.table is not None:
            if (listed := self._tables.get(job, {}).get(shuffle.table)) is None:
                raise TaskFailureError(Crash("its worker no longer has the list of its runs"))
            shuffle = replace(shuffle, runs=listed)
        slices = await asyncio.to_thread(self._own_slices, job, shuffle)
        elsewhere = defaultdict(list)
        for run in shuffle.runs:
            if run not in slices:
                elsewhere[run.address].append(run)
        turns = asyncio.Semaphore(LIMITS.fetch_streams)

        async def fetch(number: int, runs: list[RunRef]) -> None:
            async with turns:
                slices.update(await self._fetch(runs, shuffle.keys, scratch / f"fetched-{number}"))

        try:
            async with asyncio.TaskGroup() as group:
                for number, runs in enumerate(elsewhere.values()):
                    group.create_task(fetch(number, runs))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return tuple(slices[run] for run in shuffle.runs)

    def _own_slices(self, job: str, shuffle: Shuffle) -> dict[RunRef, Slice]:
        slices, here = {}, self._holdings.names(job)
        for run in shuffle.runs:
            if (name := str(run.attempt)) in here:
                path = self._holdings.path_of(job, name)
                if (span := _span(path, shuffle.keys)) is None:
                    raise TaskFailureError(RunsLost(f"the run of {run.attempt} is damaged", (run,)))
                slices[run] = Slice(run, str(path), span.start, span.stop)
        return slices

    async def _fetch(self, runs: list[RunRef], keys: KeyRange, path: Path) -> dict[RunRef, Slice]:
        def lost(which: Sequence[RunRef], why: str) -> TaskFailureError:
            message = f"runs cannot be fetched from the worker at {runs[0].address}: {why}"
            return TaskFailureError(RunsLost(message, tuple(which)))

        request = FetchRequest(
            job=runs[0].attempt.job,
            attempts=[str(run.attempt) for run in runs],
            keys=FetchRequest.Keys(low=keys.low, high=keys.high),
            may_compress=is_worth_compressing(runs[0].address),
        )
        try:
            async with (
                self._peers.calling(runs[0].address) as channel,
                fetching(channel, request) as (header, chunks),
            ):
                if UNREADABLE in (sizes := header.sizes):
                    gone = [run for run, size in zip(runs, sizes, strict=True) if size < 0]
                    raise lost(gone, "they are missing or damaged")
                with path.open("wb") as file:
                    async for chunk in chunks:
                        await in_thread(_write, file, chunk, header.is_compressed)
                    if len(sizes) != len(runs) or file.tell() != sum(sizes):
                        raise lost(runs, "the stream was cut short")
        except (grpc.aio.AioRpcError, TimeoutError) as error:
            raise lost(runs, rpc.reason(error)) from None
        slices, start = {}, 0
        for run, size in zip(runs, sizes, strict=True):
            slices[run] = Slice(run, str(path), start, start := start + size)
        return slices


def _chunks_of(paths: list[Path], spans: list[range | None]) -> Iterator[bytes]:
    batch: list[bytes] = []
    room = LIMITS.fetched_chunk_bytes
    for path, span in zip(paths, spans, strict=True):
        if not span:
            continue
        with path.open("rb", buffering=0) as file:
            file.seek(span.start)
            while data := file.read(min(room, span.stop - file.tell())):
                batch.append(data)
                if not (room := room - len(data)):
                    yield b"".join(batch)
                    batch, room = [], LIMITS.fetched_chunk_bytes
    if batch:
        yield b"".join(batch)


def _write(file: BinaryIO, chunk: bytes, is_compressed: bool) -> None:
    file.write(decompressed(chunk) if is_compressed else chunk)


def _span(path: Path, keys: KeyRange | None) -> range | None:
    with suppress(OSError, DamagedRun), path.open("rb", buffering=0) as file:
        return range(path.stat().st_size) if keys is None else range(*Run(file).span(keys))
    return None
