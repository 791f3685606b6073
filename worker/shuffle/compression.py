"""Compresses the chunks of a fetch, where that is quicker than sending them as they are."""

import functools
import itertools
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress

from cartwheel.common.net.addresses import parse_address
from cartwheel.model.limits import LIMITS

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FASTEST_LEVEL = 1
_WORTHWHILE_RATIO = 0.9


@functools.lru_cache(maxsize=4096)
def is_worth_compressing(address: str) -> bool:
    """Return whether the address is another machine's. Within one, a plain copy is quicker."""
    if address.startswith("unix:") or os.environ.get("CARTWHEEL_COMPRESS") == "0":
        return False
    # Only one of this machine's own addresses can be bound.
    host = parse_address(address, default_port=0).host
    try:
        family, _, _, _, place = socket.getaddrinfo(host, 0, flags=socket.AI_NUMERICHOST)[0]
        with socket.socket(family) as probe:
            probe.bind(place)
    except OSError:
        return True
    return False


def compressed_if_shrinking(chunks: Iterator[bytes]) -> tuple[bool, Iterator[bytes]]:
    """Compress all the chunks if the first one shrinks. Return whether it did, and the chunks."""
    if (first := next(chunks, None)) is None:
        return False, chunks
    packed = _compressed(first)
    if len(packed) < len(first) * _WORTHWHILE_RATIO:
        return True, itertools.chain([packed], map(_compressed, chunks))
    return False, itertools.chain([first], chunks)


def _compressed(chunk: bytes) -> bytes:
    return zstd.compress(chunk, _FASTEST_LEVEL)


def decompressed(chunk: bytes) -> bytes:
    """Return nothing for a damaged chunk, so that its stream is found to be too short."""
    with suppress(zstd.ZstdError):
        return zstd.ZstdDecompressor().decompress(chunk, LIMITS.fetched_chunk_bytes)
    return b""
