"""Takes large closures from a job's driver into the store, and sends each to a worker once.

They stay in the store for as long as the journal, since lost work may need any of them again. Each
is a series of pieces, each after its size. Those of a job with `--env` values are encrypted.
"""

import asyncio
import hashlib
import struct
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from typing import Protocol

from cartwheel.common.asyncio_tools import in_this_thread
from cartwheel.common.net.tls import ClusterKey
from cartwheel.common.storage.backends import Storage
from cartwheel.master.persistence.env_encryption import cipher_for
from cartwheel.master.persistence.store import name_in
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.plan import Plan, closure_file

_PIECE_SIZE = struct.Struct("<I")
_ENCRYPTED = ".sealed"


class ClosureStore:
    """Keeps closures in the store. These methods block."""

    def __init__(self, files: Storage, key: ClusterKey | None) -> None:
        self._files = files
        self._key = key

    def add(self, job: Job, digests: Iterable[str], read: Callable[[str], Iterable[bytes]]) -> None:
        folder = name_in("closures", job.id)
        is_encrypted = bool(job.request.environment.env)
        suffix = _ENCRYPTED if is_encrypted else ""
        known = {name.removesuffix(_ENCRYPTED) for name in self._files.sizes(folder)}
        for digest in set(digests) - known:
            with self._files.writing(f"{folder}/{digest}{suffix}") as file:
                for data in _checked(read(digest), digest):
                    piece = cipher_for(self._key).encrypt(data) if is_encrypted else data
                    file.write(_PIECE_SIZE.pack(len(piece)))
                    file.write(piece)

    def read(self, job: str, digest: str) -> Iterator[bytes]:
        return _checked(self._pieces(name_in("closures", job), digest), digest)

    def _pieces(self, folder: str, digest: str) -> Iterator[bytes]:
        sizes = self._files.sizes(folder)
        name = digest if digest in sizes else digest + _ENCRYPTED
        at = 0
        while at + _PIECE_SIZE.size < sizes.get(name, 0):
            start = at + _PIECE_SIZE.size
            at = start + _PIECE_SIZE.unpack(self._files.read(f"{folder}/{name}", at, start))[0]
            piece = self._files.read(f"{folder}/{name}", start, at)
            yield piece if name == digest else cipher_for(self._key).decrypt(piece)


def _checked(pieces: Iterable[bytes], digest: str) -> Iterator[bytes]:
    found = hashlib.sha256()
    for piece in pieces:
        found.update(piece)
        yield piece
    if found.hexdigest() != digest:
        raise OSError("a function of the flow is missing or damaged")


class _Worker(Protocol):
    def read_file(self, job: str, name: str) -> AsyncIterator[bytes]: ...

    async def put_closure(self, job: str, digest: str, pieces: Iterator[bytes]) -> None: ...

    async def drop_files(self, job: str, names: Iterable[str]) -> None: ...


class HeldClosures:
    """Knows which closures one worker has."""

    def __init__(self, store: ClosureStore, worker: _Worker) -> None:
        self._store = store
        self._worker = worker
        self._held: defaultdict[str, set[str]] = defaultdict(set)
        self._sending: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def take(self, job: Job, plan: Plan) -> None:
        """Copy the closures of a plan from the worker, where its driver ran, into the store."""
        loop = asyncio.get_running_loop()
        digests = {digest for stage in plan.stages for digest in stage.closures}

        def read(digest: str) -> Iterator[bytes]:
            return in_this_thread(self._worker.read_file(job.id, closure_file(digest)), loop)

        if digests and job.request.purpose == "run":
            await asyncio.to_thread(self._store.add, job, digests, read)
            self._held[job.id] |= digests

    async def supply(self, job: Job, digests: Collection[str]) -> None:
        async with self._sending[job.id]:
            missing = set(digests) - self._held[job.id]
            if missing:
                await self.drop_unneeded(job)
            for digest in missing:
                await self._worker.put_closure(job.id, digest, self._store.read(job.id, digest))
                self._held[job.id].add(digest)

    async def drop_unneeded(self, job: Job) -> None:
        """Delete from the worker the closures that no stage with work left uses."""
        if held := self._held[job.id]:
            spare = held - {d for stage in job.demand.wanted for d in stage.spec.closures}
            held -= spare
            await self._worker.drop_files(job.id, map(closure_file, spare))

    def mark_missing(self, job: str, digests: Iterable[str]) -> None:
        """Have these sent again, since a task that used them has crashed."""
        self._held[job].difference_update(digests)

    def forget(self, job: str) -> None:
        self._held.pop(job, None)
        self._sending.pop(job, None)
