"""The event loop for `async` steps. It lasts as long as its process, and has a thread of its own.

So calls go on while the task reads and writes, and the caller of `inline` may have a loop too.
"""

import asyncio
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from cartwheel.model.limits import LIMITS

T = TypeVar("T")


class _Executor(ThreadPoolExecutor):
    """Runs `run_in_executor`'s work as part of the call that asked, which owns what it counts."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        return super().submit(contextvars.copy_context().run, function, *arguments, **named)


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop())


def call(function: Callable[[], Any]) -> Any:
    """Call a function of any kind on the loop. Return its result, or a list of what it yields."""

    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            result = function()
            if inspect.isasyncgen(result):
                return [item async for item in result], None
            return await result if inspect.iscoroutine(result) else result, None
        except BaseException as error:  # SystemExit would end the loop
            return None, error

    result, error = submit(outcome()).result()
    if error is not None:
        raise error
    return result


def stop() -> None:
    if _loop.cache_info().currsize:
        _loop().call_soon_threadsafe(_loop().stop)
        _loop.cache_clear()


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_default_executor(_Executor(LIMITS.concurrent_calls))

    def run() -> None:
        # The runner cancels what is left, and closes the loop.
        with asyncio.Runner(loop_factory=lambda: loop):
            while True:
                with suppress(SystemExit, KeyboardInterrupt):  # from a task of the user's own
                    return loop.run_forever()

    threading.Thread(target=run, daemon=True).start()
    return loop
