"""Work that a cancellation must wait for."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


async def uncancellable(work: Awaitable[T]) -> T:
    """Any cancellation is passed on only once the work has ended."""
    future = asyncio.ensure_future(work)
    cancellation = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation is not None:
        raise cancellation from future.exception()
    return future.result()


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """For work that cleans up, or that will be cleaned up after.

    Cancelled, a plain `to_thread` either never starts, or runs on behind its caller's back.
    """
    return await uncancellable(asyncio.to_thread(function, *arguments))


def in_this_thread(items: AsyncIterator[T], loop: asyncio.AbstractEventLoop) -> Iterator[T]:
    """Iterate over `items`, which belong to `loop`, from a thread that is not the loop's."""

    async def next_if_any() -> list[T]:
        async for item in items:
            return [item]
        return []

    while found := asyncio.run_coroutine_threadsafe(next_if_any(), loop).result():
        yield found[0]


async def first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
