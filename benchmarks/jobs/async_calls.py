"""Each line has a number, and the milliseconds that its call waits."""

import asyncio

from cartwheel import step

CONCURRENCY = 100


@step(concurrency=CONCURRENCY)
async def Map(source: str, line: str) -> list[tuple[int, int]]:
    number, milliseconds = map(int, line.split())
    await asyncio.sleep(milliseconds / 1000)
    return [(number, milliseconds)]


Reduce = None
