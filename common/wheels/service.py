"""Moves wheels from one process's cache to another's, and only those that are missing there."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator

import grpc

from cartwheel.common.asyncio_tools import in_thread
from cartwheel.common.net.rpc import Context
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model.job.environment import Wheel
from cartwheel.model.limits import LIMITS
from cartwheel.proto.common_pb2 import Empty, WheelChunk, WheelName, WheelNames
from cartwheel.proto.common_pb2_grpc import WheelsServicer


def names_of(wheels: Iterable[Wheel]) -> WheelNames:
    return WheelNames(names=[WheelName(filename=w.filename, digest=w.digest) for w in wheels])


def wheel_named(name: WheelName) -> Wheel:
    return Wheel(name.filename, name.digest)


def chunks_of(cache: WheelCache, name: WheelName) -> Iterator[WheelChunk]:
    yield WheelChunk(name=name)
    with cache.path(wheel_named(name)).open("rb") as file:
        while data := file.read(LIMITS.chunk_bytes):
            yield WheelChunk(data=data)


class WheelService(WheelsServicer):
    def __init__(self, cache: WheelCache) -> None:
        self._cache = cache

    async def Missing(self, request: WheelNames, context: Context) -> WheelNames:
        wheels = map(wheel_named, request.names)
        missing = (wheel for wheel in wheels if not self._cache.has_intact(wheel))
        return await asyncio.to_thread(names_of, missing)

    async def Put(self, request_iterator: AsyncIterator[WheelChunk], context: Context) -> Empty:
        expected = wheel_named((await anext(request_iterator)).name)
        with self._cache.drafts() as drafts:
            draft = drafts / self._cache.path(expected).name
            with draft.open("wb") as file:
                async for chunk in request_iterator:
                    await in_thread(file.write, chunk.data)
            # Cached under its true digest, a damaged copy can never be taken for the wheel.
            received = await in_thread(self._cache.add, draft)
        if received != expected:
            await context.abort(
                grpc.StatusCode.DATA_LOSS, f"{expected.filename} does not match its digest"
            )
        await asyncio.to_thread(self._cache.trim)
        return Empty()

    async def Get(self, request: WheelName, context: Context) -> None:  # type: ignore[override]
        if not await asyncio.to_thread(self._cache.has_intact, wheel_named(request)):
            await context.abort(grpc.StatusCode.NOT_FOUND, f"it no longer has {request.filename}")
        for chunk in chunks_of(self._cache, request):
            await context.write(chunk)
