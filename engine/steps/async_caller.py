"""Makes the calls of an `async def`, on the process's event loop."""

import asyncio
import inspect
from concurrent.futures import Future

from cartwheel.engine.steps import event_loop
from cartwheel.engine.steps.callers import Call, Caller
from cartwheel.engine.steps.instances import Started
from cartwheel.engine.steps.pacer import TakeTurns


class AsyncCaller(Caller):
    def __init__(self, function: Started, reduces: bool, take_turns: TakeTurns) -> None:
        super().__init__(function, reduces, take_turns)
        self._futures: set[Future[None]] = set()

    def close(self) -> None:
        super().close()
        for future in self._futures.copy():
            future.cancel()

    def _dispatch(self, call: Call) -> None:
        future = event_loop.submit(self._await(call))
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)

    async def _await(self, call: Call) -> None:
        with self._finishing(call):
            for wait_s in self._waits(call):
                if wait_s:
                    await asyncio.sleep(wait_s)
                    continue
                try:
                    await self._try(call)
                except BaseException as error:
                    call.error = error

    async def _try(self, call: Call) -> None:
        arguments = call.arguments()
        result = self._function(*arguments)
        if inspect.isasyncgen(result):
            sink = self._sink_of(call)
            async for pair in result:
                sink.add_pairs([pair])
        else:
            self._emit(call, arguments[0], await result)
