"""Puts a task's part where it will be published from."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cartwheel.common.commit import staging_at

# Threads of their own, so that a slow disk or store does not hold up the serving of runs.
_writers = ThreadPoolExecutor(64)


async def stage(part: Path, place: str) -> bool:
    """If not, whoever publishes will fetch the part."""
    return await asyncio.get_running_loop().run_in_executor(_writers, _stage, part, place)


def _stage(part: Path, place: str) -> bool:
    with suppress(OSError):
        if (staging := staging_at(place)).is_reachable():
            staging.add(part)
            return True
    return False


def is_in_the_way(staged_part: Path) -> bool:
    """The worker's own copy serves only a resume."""
    disk = shutil.disk_usage(staged_part)
    return staged_part.stat().st_nlink == 1 and disk.free < disk.total // 4
