"""Puts the blocks that a task process asks for in local files, a little ahead of it."""

import asyncio
import itertools
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from pathlib import Path

from cartwheel.model.job.inputs import Block
from cartwheel.model.limits import LIMITS


class Prefetcher:
    """Reads further ahead the longer a task follows the `expected` order.

    It may not, since a Parquet reader skips the columns that it does not need.
    """

    def __init__(
        self, expected: list[Block], read: Callable[[Block], Awaitable[bytes]], folder: Path
    ) -> None:
        self._expected = expected
        self._read = read
        self._folder = folder
        self._places = {block: place for place, block in enumerate(expected)}
        self._fetches: OrderedDict[Block, asyncio.Task[Path]] = OrderedDict()
        self._names = itertools.count()
        self._latest_place = -1
        self._streak = 0

    async def path_of(self, block: Block) -> Path:
        fetch = self._start(block)
        if (place := self._places.get(block)) is not None:
            self._streak = self._streak + 1 if place == self._latest_place + 1 else 0
            self._latest_place = place
            ahead = min(self._streak, LIMITS.blocks_ahead)
            for following in self._expected[place + 1 : place + 1 + ahead]:
                self._start(following)
        while len(self._fetches) > LIMITS.blocks_kept:
            _drop(self._fetches.popitem(last=False)[1])
        return await fetch

    def close(self) -> None:
        for fetch in self._fetches.values():
            _drop(fetch)

    def _start(self, block: Block) -> asyncio.Task[Path]:
        if block not in self._fetches:
            self._fetches[block] = asyncio.create_task(self._fetch(block))
        self._fetches.move_to_end(block)
        return self._fetches[block]

    async def _fetch(self, block: Block) -> Path:
        data = await self._read(block)
        path = self._folder / f"block-{next(self._names)}"
        path.write_bytes(data)
        return path


def _drop(fetch: asyncio.Task[Path]) -> None:
    if not fetch.cancel() and not fetch.cancelled() and fetch.exception() is None:
        fetch.result().unlink(missing_ok=True)
