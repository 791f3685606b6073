"""Brings a task its key range of each run, from whichever workers hold them."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

import grpc

from cartwheel.common.asyncio_tools import in_thread
from cartwheel.common.net import rpc
from cartwheel.common.net.fetch_rpc import UNREADABLE, fetching
from cartwheel.model.execution.failures import Crash, RunsLost, TaskFailureError
from cartwheel.model.execution.task_protocol import Slice
from cartwheel.model.execution.tasks import KeyRange, RunRef, Shuffle
from cartwheel.model.limits import LIMITS
from cartwheel.proto.worker_pb2 import FetchRequest
from cartwheel.worker.shuffle.channels import ChannelPool
from cartwheel.worker.shuffle.compression import decompressed, is_worth_compressing
from cartwheel.worker.shuffle.store import ShuffleStore


@dataclass
class ShuffleFetcher:
    _store: ShuffleStore
    _channels: ChannelPool
    # Long lists of runs come only once. Assignments then name them, by job and number.
    run_lists: dict[str, dict[int | None, tuple[RunRef, ...]]] = field(default_factory=dict)

    async def gather(self, job: str, shuffle: Shuffle, scratch: Path) -> tuple[Slice, ...]:
        """Return the slices as local files: our runs in place, and others' in `scratch`."""
        if shuffle.run_list is not None:
            if (listed := self.run_lists.get(job, {}).get(shuffle.run_list)) is None:
                raise TaskFailureError(Crash("its worker no longer has the list of its runs"))
            shuffle = replace(shuffle, runs=listed)
        slices = await asyncio.to_thread(self._store.slices_of, job, shuffle)
        elsewhere = defaultdict(list)
        for run in shuffle.runs:
            if run not in slices:
                elsewhere[run.address].append(run)
        streams = asyncio.Semaphore(LIMITS.fetch_streams)

        async def fetch(number: int, runs: list[RunRef]) -> None:
            async with streams:
                slices.update(await self._fetch(runs, shuffle.keys, scratch / f"fetched-{number}"))

        try:
            async with asyncio.TaskGroup() as group:
                for number, runs in enumerate(elsewhere.values()):
                    group.create_task(fetch(number, runs))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return tuple(slices[run] for run in shuffle.runs)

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
                self._channels.channel_to(runs[0].address) as channel,
                fetching(channel, request) as (header, chunks),
            ):
                sizes = header.sizes
                if UNREADABLE in sizes:
                    gone = [run for run, size in zip(runs, sizes, strict=True) if size < 0]
                    raise lost(gone, "they are missing or damaged")
                with path.open("wb") as file:
                    async for chunk in chunks:
                        await in_thread(_write, file, chunk, header.is_compressed)
                    if len(sizes) != len(runs) or file.tell() != sum(sizes):
                        raise lost(runs, "the stream was cut short")
        except (grpc.aio.AioRpcError, TimeoutError) as error:
            raise lost(runs, rpc.reason(error)) from None
        spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return {run: Slice(run, str(path), *span) for run, span in zip(runs, spans, strict=True)}


def _write(file: BinaryIO, chunk: bytes, is_compressed: bool) -> None:
    file.write(decompressed(chunk) if is_compressed else chunk)
