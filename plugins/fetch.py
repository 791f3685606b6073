# /// script
# dependencies = ["aiohttp>=3.10"]
# ///
"""The status and text of each URL, fetched many at a time and at a limited rate."""

from collections.abc import AsyncIterator
from typing import Annotated

import aiohttp

from cartwheel import Data, Files, step


class Fetch:
    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30))

    async def __call__(self, url: str, _: None) -> AsyncIterator[tuple[str, tuple[int, str]]]:
        async with self.session.get(url) as response:
            # To raise is to ask for a retry, which may help with a busy server but not with a 404.
            if response.status == 429 or response.status >= 500:
                response.raise_for_status()
            yield url, (response.status, await response.text(errors="replace"))

    async def close(self) -> None:
        await self.session.close()


def Flow(urls: Files, *, rate: Annotated[float, "The most requests a second"] = 10) -> Data:
    wanted = urls.read().map(lambda _, line: [(url, None) for url in line.split()])
    fetch = step(concurrency=50, rate=rate, retries=5)(Fetch)
    return wanted.map(fetch).columns({"url": str, "status": int, "text": str})
