"""The gRPC channels that a worker keeps open to other workers."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import grpc

from cartwheel.common.asyncio_tools import uncancellable
from cartwheel.common.net import rpc
from cartwheel.common.net.tls import ClusterKey
from cartwheel.model.limits import LIMITS, Policy


class ChannelPool:
    """Keeps channels between fetches, since a TLS handshake costs more than a small slice."""

    def __init__(self, key: ClusterKey | None, policy: Policy) -> None:
        self._policy = policy
        self._key = key
        self._kept: OrderedDict[str, grpc.aio.Channel] = OrderedDict()
        self._users: Counter[grpc.aio.Channel] = Counter()
        _have_freed_chunks_reused()

    @asynccontextmanager
    async def channel_to(self, address: str) -> AsyncIterator[grpc.aio.Channel]:
        channel = self._kept.pop(address, None) or rpc.async_channel(
            address, self._key, self._policy
        )
        self._kept[address] = channel
        self._users[channel] += 1
        try:
            yield channel
        except (grpc.aio.AioRpcError, TimeoutError):
            if self._kept.get(address) is channel:
                del self._kept[address]  # or the next fetch would inherit its failure
            raise
        finally:
            self._users[channel] -= 1
            if len(self._kept) > LIMITS.open_channels:
                self._kept.popitem(last=False)
            await uncancellable(self._close_unwanted())

    async def close(self) -> None:
        self._kept.clear()
        await self._close_unwanted()

    async def _close_unwanted(self) -> None:
        dropped = self._users.keys() - self._kept.values()
        unwanted = [channel for channel in dropped if not self._users[channel]]
        for channel in unwanted:
            del self._users[channel]
        await asyncio.gather(*(channel.close() for channel in unwanted))


def _have_freed_chunks_reused() -> None:
    """Free one large block, so that glibc reuses the memory of chunks and does not map it anew.

    It keeps only twice as much free memory as the largest block that it has seen freed.
    """
    bytes(6 * LIMITS.fetched_chunk_bytes)
