"""Fetches the blocks of a split that are not on this disk, a little ahead of the task."""

import asyncio
import itertools
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cartwheel.common.storage import object_store
from cartwheel.common.storage.input_access import check_unchanged, read_block
from cartwheel.model.execution.plan import FileRange
from cartwheel.model.job.inputs import UPLOAD, Block, is_url
from cartwheel.model.limits import LIMITS

# Threads of their own, so that a slow store does not hold up the serving of runs.
_readers = ThreadPoolExecutor(64)


class FetchedInputs:
    def __init__(
        self,
        file_ranges: Iterable[FileRange],
        not_visible: Iterable[str],
        scratch: Path,
        ask_master: Callable[[Block], Awaitable[bytes]],
    ) -> None:
        self._scratch, self._ask_master = scratch, ask_master
        uploaded = set(not_visible)
        far = [
            file_range
            for file_range in file_ranges
            if is_url(file_range.file.path) or file_range.file.path in uploaded
        ]
        self._at_urls = {
            file_range.file.path: file_range.file
            for file_range in far
            if is_url(file_range.file.path)
        }
        self._order = list(
            dict.fromkeys(block for file_range in far for block in _blocks_of(file_range))
        )
        self._places = {block: place for place, block in enumerate(self._order)}
        self._fetches: OrderedDict[Block, asyncio.Task[Path]] = OrderedDict()
        self._names = itertools.count()
        self._latest_place, self._streak = -1, 0

    async def path_of(self, block: Block) -> Path:
        """It reads further ahead the longer the task reads in order. Parquet skips columns."""
        fetch = self._start(block)
        if (place := self._places.get(block)) is not None:
            self._streak = self._streak + 1 if place == self._latest_place + 1 else 0
            self._latest_place = place
            for following in self._order[place + 1 :][: min(self._streak, LIMITS.blocks_ahead)]:
                self._start(following)
        while len(self._fetches) > LIMITS.blocks_kept:
            _drop(self._fetches.popitem(last=False)[1])
        return await fetch

    async def check_unchanged(self) -> None:
        if self._at_urls:
            check = asyncio.get_running_loop().run_in_executor
            await check(_readers, object_store.each, check_unchanged, self._at_urls.values())

    def close(self) -> None:
        for fetch in self._fetches.values():
            _drop(fetch)

    def _start(self, block: Block) -> asyncio.Task[Path]:
        if block not in self._fetches:
            self._fetches[block] = asyncio.create_task(self._fetch(block))
        self._fetches.move_to_end(block)
        return self._fetches[block]

    async def _fetch(self, block: Block) -> Path:
        if block.holder == UPLOAD:
            data = await self._ask_master(block)
        else:
            file, loop = self._at_urls[block.holder], asyncio.get_running_loop()
            data = await loop.run_in_executor(_readers, read_block, file, block.number)
        (path := self._scratch / f"block-{next(self._names)}").write_bytes(data)
        return path


def _drop(fetch: asyncio.Task[Path]) -> None:
    if not fetch.cancel() and not fetch.cancelled() and fetch.exception() is None:
        fetch.result().unlink(missing_ok=True)


def _blocks_of(file_range: FileRange) -> Iterator[Block]:
    file = file_range.file
    holder, base = (file.path, 0) if is_url(file.path) else (UPLOAD, file.upload_at or 0)
    # The first piece of a job's part is read to the file's end, for its checksum.
    end = file.size if file_range.start == 0 and file.checksum is not None else file_range.end
    first, last = ((base + at) // LIMITS.block_bytes for at in (file_range.start, end - 1))
    return (Block(holder, number) for number in range(first, last + 1) if file.size)
