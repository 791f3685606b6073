# /// script
# dependencies = ["aiohttp>=3.10"]
# ///
"""The status and text of each URL, fetched many at a time and at a limited rate."""

from collections.abc import AsyncIterator
from typing import Annotated

import aiohttp

from cartwheel import Data, Files, step


async def fetch(source: str, url: str) -> AsyncIterator[tuple[str, tuple[int, str]]]:
    async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(total=30)) as response:
        # To raise is to ask for a retry, which may help with a busy server but not with a 404.
        if response.status == 429 or response.status >= 500:
            response.raise_for_status()
        yield url, (response.status, await response.text(errors="replace"))


def Flow(lists: Files, *, rate: Annotated[float, "The most requests a second"] = 10) -> Data:
    urls = lists.read().map(lambda source, line: [(source, url) for url in line.split()])
    pages = urls.map(step(concurrency=50, rate=rate, retries=5)(fetch))
    return pages.columns({"url": str, "status": int, "text": str})
