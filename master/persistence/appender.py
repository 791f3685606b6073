"""Appends to a file of the store in the background, so that nothing waits for the disk."""

import asyncio
from contextlib import suppress

from cartwheel.common.storage.backends import Storage


class Appender:
    """What is added during one write goes into the next. A write that fails is tried again."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage = storage
        self._name = name
        self._pending = bytearray()
        self._writing = asyncio.Lock()
        self._writer: asyncio.Task[None] | None = None

    def add(self, data: bytes) -> None:
        self._pending += data
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def flush(self, *, durable: bool = False) -> None:
        await asyncio.shield(self._flush(durable))

    async def _flush(self, durable: bool) -> None:
        async with self._writing:
            data = bytes(self._pending)
            if data or durable:
                await asyncio.to_thread(self._storage.append, self._name, data, durable=durable)
                del self._pending[: len(data)]

    async def _write_all(self) -> None:
        with suppress(OSError):
            while self._pending:
                await self.flush()
                await asyncio.sleep(self._storage.append_gap_s)
