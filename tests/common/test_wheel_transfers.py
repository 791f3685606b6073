import asyncio
import errno
import os
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import pytest

from cartwheel.common.net import rpc
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.sender import WheelSender
from cartwheel.common.wheels.service import WheelService
from cartwheel.model.job.side_files import PLAIN_FILE
from cartwheel.model.limits import MiB, Policy
from cartwheel.proto.common_pb2_grpc import add_WheelsServicer_to_server
from tests.support.processes import wait_for


class FarCache(WheelCache):
    """A cache on another disk, to which nothing can be linked."""

    def link(self, piece, other):
        return False


class GatedService(WheelService):
    """Takes no bytes until it is let `go`."""

    def __init__(self):
        super().__init__(FarCache(Path("worker")))
        self.called, self.go = asyncio.Event(), asyncio.Event()
        self.received = 0

    async def Put(self, request_iterator, context):
        self.called.set()
        return await super().Put(request_iterator, context)

    async def _receive(self, wheel, chunks):
        await self.go.wait()
        self.received += 1
        return await super()._receive(wheel, chunks)


@asynccontextmanager
async def sending_to(service, name):
    server = rpc.server(f"unix:{name}", None, Policy())[0]
    add_WheelsServicer_to_server(service, server)
    await server.start()
    async with rpc.async_channel(f"unix:{name}", None, Policy()) as channel:
        yield WheelSender(channel, WheelCache(Path("master")))
    await server.stop(None)


def new_piece():
    Path(PLAIN_FILE).write_bytes(os.urandom(30 * MiB))
    return WheelCache(Path("master")).add(Path(PLAIN_FILE))


def test_a_transfer_outlives_the_attempt_that_began_it():
    async def scenario():
        service = GatedService()
        async with sending_to(service, "socket") as sender:
            attempt = asyncio.create_task(sender.send([piece]))
            await service.called.wait()
            attempt.cancel()
            service.go.set()
            await asyncio.to_thread(wait_for, lambda: WheelCache(Path("worker")).has_intact(piece))

    piece = new_piece()
    asyncio.run(scenario())
    assert WheelCache(Path("worker")).path(piece).stat().st_size == 30 * MiB


def test_workers_that_share_a_folder_take_one_copy():
    async def scenario():
        async with sending_to(services[0], "a") as one, sending_to(services[1], "b") as other:
            sending = asyncio.gather(one.send([piece]), other.send([piece]))
            for service in services:
                await service.called.wait()
            for service in services:
                service.go.set()
            await sending

    piece = new_piece()
    services = [GatedService(), GatedService()]
    asyncio.run(scenario())
    assert sorted(service.received for service in services) == [0, 1]


@pytest.mark.parametrize("failing", ["make_room", "drafts"], ids=["at once", "on the way"])
def test_a_refusal_is_never_lost_among_the_writes(failing):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async def scenario():
        async with sending_to(WheelService(cache), "socket") as sender:
            for _ in range(30):  # since it is a race
                with pytest.raises(grpc.aio.AioRpcError, match="No space left on device"):
                    await sender.send([piece])

    piece = new_piece()
    cache = FarCache(Path("worker"))
    setattr(cache, failing, refuse)
    asyncio.run(scenario())
