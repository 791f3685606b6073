"""Answers a fetch of the runs or parts that this worker holds."""

from collections.abc import Iterator
from pathlib import Path

from cartwheel.common.net.fetch_rpc import UNREADABLE
from cartwheel.engine.shuffle.run_file import span_of
from cartwheel.model.execution.tasks import KeyRange
from cartwheel.model.limits import LIMITS
from cartwheel.proto.worker_pb2 import FetchHeader, FetchRequest
from cartwheel.worker.shuffle.compression import compressed_if_shrinking
from cartwheel.worker.shuffle.store import ShuffleStore


def replies_to(request: FetchRequest, store: ShuffleStore) -> Iterator[bytes]:
    """Yield the header, and then the chunks."""
    keys = KeyRange(request.keys.low, request.keys.high) if request.HasField("keys") else None
    paths = [store.find(request.job, attempt) for attempt in request.attempts]
    spans = [span_of(path, keys) for path in paths]
    chunks = _chunks_of(paths, spans)
    is_compressed = False
    if request.may_compress:
        is_compressed, chunks = compressed_if_shrinking(chunks)
    sizes = [UNREADABLE if span is None else len(span) for span in spans]
    yield FetchHeader(sizes=sizes, is_compressed=is_compressed).SerializeToString()
    yield from chunks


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
                room -= len(data)
                if not room:
                    yield b"".join(batch)
                    batch = []
                    room = LIMITS.fetched_chunk_bytes
    if batch:
        yield b"".join(batch)
