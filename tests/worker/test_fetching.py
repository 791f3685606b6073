import asyncio
import random

import pytest

from cartwheel.common.net import rpc
from cartwheel.common.net.fetch_rpc import UNREADABLE, fetching
from cartwheel.common.net.tls import load_key
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.proto.worker_pb2 import FetchRequest
from cartwheel.worker.resources import find_resources
from cartwheel.worker.server import WorkerSettings, serving_worker
from cartwheel.worker.shuffle.compression import decompressed

CHUNK = LIMITS.fetched_chunk_bytes
TEXT = b"word " * (CHUNK // 4)
NOISE = random.Random(0).randbytes(CHUNK + 1)


def fetched(folder, outputs, may_compress):
    """Return the header and the chunks, from a real worker. An output that is None is missing."""
    held = folder / "runs" / "job"
    held.mkdir(parents=True)
    for number, output in enumerate(outputs):
        if output is not None:
            (held / str(number)).write_bytes(output)
    names = map(str, range(len(outputs)))
    request = FetchRequest(job="job", attempts=names, may_compress=may_compress)

    async def fetch():
        key = load_key()
        server, port = rpc.server("127.0.0.1:0", key, Policy())
        async with (
            serving_worker(
                server, WorkerSettings(folder, find_resources(1), (), None, Policy()), key
            ),
            rpc.async_channel(f"127.0.0.1:{port}", key, Policy()) as channel,
            fetching(channel, request) as (header, chunks),
        ):
            return header, [chunk async for chunk in chunks]

    return asyncio.run(fetch())


@pytest.mark.parametrize(
    ("outputs", "may_compress", "is_compressed"),
    [
        ([TEXT, b"", NOISE, b"end"], False, False),
        ([TEXT, b"", NOISE, b"end"], True, True),
        ([NOISE, TEXT], True, False),
        ([TEXT[:CHUNK]], True, True),
        ([b"", b""], True, False),
    ],
    ids=["not asked", "text first", "noise first", "one whole chunk", "nothing"],
)
def test_slices_come_end_to_end(tmp_path, outputs, may_compress, is_compressed):
    header, chunks = fetched(tmp_path, outputs, may_compress)
    assert header.sizes == list(map(len, outputs))
    assert header.is_compressed == is_compressed
    assert b"".join(map(decompressed, chunks) if is_compressed else chunks) == b"".join(outputs)


def test_the_header_says_which_are_missing(tmp_path):
    header, _ = fetched(tmp_path, [b"here", None], may_compress=False)
    assert header.sizes == [4, UNREADABLE]
