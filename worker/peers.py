"""How runs travel between workers: the channels that are kept open, and compression."""

import asyncio
import functools
import os
import socket
import sys
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

import grpc

from cartwheel.cluster import rpc
from cartwheel.cluster.addresses import parse_address
from cartwheel.cluster.cancellation import seen_through
from cartwheel.cluster.tls import ClusterKey
from cartwheel.model.limits import LIMITS
from cartwheel.proto.worker_pb2 import FetchChunk

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FASTEST_LEVEL = 1
_WORTHWHILE_RATIO = 0.9


class Peers:
    """A TLS handshake costs more than fetching a small slice, so channels outlive their fetches."""

    def __init__(self, key: ClusterKey | None) -> None:
        self._key = key
        self._kept: OrderedDict[str, grpc.aio.Channel] = OrderedDict()
        self._users: Counter[grpc.aio.Channel] = Counter()

    @asynccontextmanager
    async def calling(self, address: str) -> AsyncIterator[grpc.aio.Channel]:
        channel = self._kept.pop(address, None) or rpc.async_channel(address, self._key)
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
            await seen_through(self._close_unwanted())

    async def close(self) -> None:
        self._kept.clear()
        await self._close_unwanted()

    async def _close_unwanted(self) -> None:
        dropped = self._users.keys() - self._kept.values()
        unwanted = [channel for channel in dropped if not self._users[channel]]
        for channel in unwanted:
            del self._users[channel]
        await asyncio.gather(*(channel.close() for channel in unwanted))


@functools.lru_cache(maxsize=4096)
def is_worth_compressing(address: str) -> bool:
    """Only between hosts: within one, a copy is quicker."""
    if address.startswith("unix:") or os.environ.get("CARTWHEEL_COMPRESS") == "0":
        return False
    # Only one of this host's own addresses can be bound.
    host = parse_address(address, default_port=0).host
    try:
        family, _, _, _, place = socket.getaddrinfo(host, 0, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family) as probe:
            probe.bind(place)
    except OSError:
        return True
    return False


def compressed(chunks: Iterable[FetchChunk]) -> Iterator[FetchChunk]:
    """It gives up at the first chunk that hardly shrinks."""
    is_shrinking = True
    for chunk in chunks:
        if is_shrinking and (data := chunk.data):
            packed = zstd.compress(data, _FASTEST_LEVEL)
            if is_shrinking := len(packed) < len(data) * _WORTHWHILE_RATIO:
                yield FetchChunk(data=packed, is_compressed=True)
                continue
        yield chunk


def data_in(chunk: FetchChunk) -> bytes:
    """Nothing if it is damaged, which makes its stream too short."""
    if not chunk.is_compressed:
        return chunk.data
    with suppress(zstd.ZstdError):
        return zstd.ZstdDecompressor().decompress(chunk.data, LIMITS.chunk_bytes)
    return b""
