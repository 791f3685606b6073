"""How runs travel between workers: the channels that are kept open, and compression."""

import asyncio
import functools
import itertools
import os
import socket
import sys
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress

import grpc

from cartwheel.common.asyncio_tools import uncancellable
from cartwheel.common.net import rpc
from cartwheel.common.net.addresses import parse_address
from cartwheel.common.net.tls import ClusterKey
from cartwheel.model.limits import LIMITS, Policy

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FASTEST_LEVEL = 1
_WORTHWHILE_RATIO = 0.9


class Peers:
    """A TLS handshake costs more than fetching a small slice, so channels outlive their fetches."""

    def __init__(self, key: ClusterKey | None, policy: Policy) -> None:
        self._policy = policy
        self._key = key
        self._kept: OrderedDict[str, grpc.aio.Channel] = OrderedDict()
        self._users: Counter[grpc.aio.Channel] = Counter()
        _have_freed_chunks_reused()

    @asynccontextmanager
    async def calling(self, address: str) -> AsyncIterator[grpc.aio.Channel]:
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
    """glibc keeps only twice the largest block that it has seen freed, and pages in the rest."""
    bytes(6 * LIMITS.fetched_chunk_bytes)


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


def compressed_if_shrinking(chunks: Iterator[bytes]) -> tuple[bool, Iterator[bytes]]:
    """The first chunk decides for all."""
    if (first := next(chunks, None)) is None:
        return False, chunks
    if len(packed := _compressed(first)) < len(first) * _WORTHWHILE_RATIO:
        return True, itertools.chain([packed], map(_compressed, chunks))
    return False, itertools.chain([first], chunks)


def _compressed(chunk: bytes) -> bytes:
    return zstd.compress(chunk, _FASTEST_LEVEL)


def decompressed(chunk: bytes) -> bytes:
    """Nothing if it is damaged, which makes its stream too short."""
    with suppress(zstd.ZstdError):
        return zstd.ZstdDecompressor().decompress(chunk, LIMITS.fetched_chunk_bytes)
    return b""
