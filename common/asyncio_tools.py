"""Small helpers for waiting, cancelling and crossing threads in asyncio."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


async def uncancellable(work: Awaitable[T]) -> T:
    """Await the work, and pass on any cancellation only once it has ended."""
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
    """Call a function in a thread, and wait for it even if this task is cancelled.

    A plain `to_thread` that is cancelled either never starts, or runs on after its caller has left.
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


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def first_of(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
