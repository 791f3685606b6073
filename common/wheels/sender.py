"""Sends a worker the wheels and the pieces of side files that it lacks."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

import grpc

from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.service import GO_AHEAD, blocks_of, header_of, names_of, wheel_named
from cartwheel.model.job.environment import Wheel
from cartwheel.proto.common_pb2 import WheelChunk
from cartwheel.proto.common_pb2_grpc import WheelsStub


class WheelSender:
    """No call has a deadline, since a piece may take hours. A dead worker ends the connection."""

    def __init__(self, channel: grpc.aio.Channel, cache: WheelCache) -> None:
        self._theirs = WheelsStub(channel)
        self._cache = cache
        self._under_way: dict[Wheel, asyncio.Task[None]] = {}

    async def send(self, wheels: Collection[Wheel]) -> None:
        """Raises AioRpcError, or OSError if this cache has lost one."""
        for wheel in map(wheel_named, (await self._theirs.Missing(names_of(wheels))).names):
            # A transfer outlives its attempt, or one that is longer than a task would never end.
            await asyncio.shield(self._under_way.get(wheel) or self._start(wheel, wheels))

    def _start(self, wheel: Wheel, among: Collection[Wheel]) -> asyncio.Task[None]:
        def forget(done: asyncio.Task[None]) -> None:
            del self._under_way[wheel]
            if not done.cancelled():
                done.exception()  # Nobody may be waiting, and asyncio would then log it.

        transfer = self._under_way[wheel] = asyncio.create_task(self._put(wheel, among))
        transfer.add_done_callback(forget)
        return transfer

    async def _put(self, wheel: Wheel, among: Collection[Wheel]) -> None:
        if not await asyncio.to_thread(self._cache.has_intact, wheel):
            raise OSError(f"the master's copy of {wheel.filename} is missing or damaged")
        path = self._cache.path(wheel)
        blocks = blocks_of(path)
        call = self._theirs.Put()
        try:
            # If the worker goes, a write fails, and the call says why.
            with suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
                await call.write(header_of(wheel, path.stat().st_size, self._cache, among))
                if (await call.initial_metadata()).get_all(GO_AHEAD):
                    while data := await asyncio.to_thread(next, blocks, b""):
                        await call.write(WheelChunk(data=data))
                    await call.done_writing()
            await call
        finally:
            call.cancel()
