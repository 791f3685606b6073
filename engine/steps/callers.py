"""Makes a step's calls, on this thread or in others, and makes them again if they fail."""

import queue
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any

from cartwheel.engine.counters import count_into, new_counts
from cartwheel.engine.errors import add_note, may_be_of_one_record
from cartwheel.engine.held_pairs import HeldPairs
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.steps.instances import Started
from cartwheel.engine.steps.pacer import Pacer, TakeTurns
from cartwheel.model.execution.plan import Counts
from cartwheel.model.limits import LIMITS

# Not the module's own generator, which the user may have seeded
_jitter = random.Random()


@dataclass(eq=False)
class Call:
    """One call, with its retries. Nothing that it emits or counts goes further by itself."""

    # Gives fresh copies, since a try that fails may have changed them
    arguments: Callable[[], tuple[Any, ...]]
    emitted: HeldPairs
    # Called at once, on whichever thread made the call
    on_failure: Callable[["Call"], None]
    counts: Counts = field(default_factory=new_counts)
    error: BaseException | None = None
    is_done: bool = False


class Caller:
    """Makes one call at a time, on the task's own thread. Subclasses make several at once."""

    def __init__(self, function: Started, reduces: bool, take_turns: TakeTurns) -> None:
        step = function.step
        self.in_flight = 0
        # How long its calls have waited for their first turns, which they do one at a time
        self.held_back_s = 0.0
        self._function = function.call
        self._step = step
        self._reduces = reduces
        self._pacer = Pacer(step.id, step.rate, take_turns) if step.rate else None
        # A call begins only once the one before has had its turn, so that none wait in a queue.
        self._first_turn = threading.Semaphore()
        self._finished: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._is_closed = threading.Event()
        self._moves = 0
        self._pauses: list[None] = []

    def start(self, call: Call) -> None:
        if self._pacer is not None:
            self._first_turn.acquire()
        self.in_flight += 1
        self._dispatch(call)

    def next_finished(self, *, wait: bool) -> Call | None:
        if not wait and self._finished.empty():
            return None
        call = self._finished.get()
        call.is_done = True
        self.in_flight -= 1
        return call

    def moves(self) -> int:
        """Return a number that changes unless every call hangs. Waiting for a turn is no hang."""
        return self._moves + (int(time.monotonic() * 10) if self._pauses else 0)

    def close(self) -> None:
        """Make no more calls or retries, and cancel those that can be cancelled."""
        self._is_closed.set()

    def wind_down(self) -> None:
        """Make no more calls or retries, and wait for those in flight."""
        self._is_closed.set()
        while self.in_flight:
            self.next_finished(wait=True)

    def _dispatch(self, call: Call) -> None:
        self._run(call)
        if isinstance(call.error, KeyboardInterrupt):
            raise call.error

    def _run(self, call: Call) -> None:
        with self._finishing(call):
            for wait_s in self._waits(call):
                if wait_s:
                    self._is_closed.wait(wait_s)
                    continue
                try:
                    arguments = call.arguments()
                    self._emit(call, arguments[0], self._function(*arguments))
                except BaseException as error:
                    call.error = error

    def _waits(self, call: Call) -> Iterator[float]:
        """Yield each time to wait, and 0 whenever the call is to be tried."""
        backoff_s = LIMITS.first_retry_s
        for retry in range(self._step.retries + 1):
            if retry:
                yield from self._pausing(backoff_s * _jitter.uniform(0.5, 1))
                backoff_s = min(2 * backoff_s, LIMITS.longest_retry_s)
            try:
                while self._pacer and not self._is_closed.is_set() and (s := self._pacer.delay_s()):
                    if not retry:
                        self.held_back_s += s
                    yield from self._pausing(s)
            finally:
                if self._pacer is not None and not retry:
                    self._first_turn.release()
            if self._is_closed.is_set():
                return
            call.error = None
            call.emitted.clear()
            call.counts.clear()
            yield 0
            self._moves += 1
            if not may_be_of_one_record(call.error):
                return
        if self._step.retries and call.error is not None:
            add_note(call.error, f"The call was tried {self._step.retries + 1} times")

    def _pausing(self, seconds: float) -> Iterator[float]:
        self._pauses.append(None)  # which is atomic, unlike +=
        try:
            yield seconds
        finally:
            self._pauses.pop()

    @contextmanager
    def _finishing(self, call: Call) -> Iterator[None]:
        count_into(call.counts)
        try:
            yield
        except BaseException as error:
            call.error = error
        finally:
            count_into(None)
            if self._is_closed.is_set():
                call.emitted.clear()
            if call.error is not None:
                call.on_failure(call)
            self._finished.put(call)

    def _emit(self, call: Call, key: Any, result: Any) -> None:
        """Take a call's result as the kernel would."""
        if not self._reduces or isinstance(result, GeneratorType):
            self._sink_of(call).add_pairs(result)
        elif result is not None:
            call.emitted.add(key, result)

    def _sink_of(self, call: Call) -> Sink:
        def hold(key: Any, value: Any) -> None:
            self._moves += 1
            call.emitted.add(key, value)

        return Mapper(hold, Sink())


class ThreadCaller(Caller):
    """Its threads are daemons, so a call that hangs does not keep the process from ending."""

    def __init__(self, function: Started, reduces: bool, take_turns: TakeTurns) -> None:
        super().__init__(function, reduces, take_turns)
        self._waiting: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._threads = 0

    def close(self) -> None:
        super().close()
        for _ in range(self._threads):
            self._waiting.put(None)

    def _dispatch(self, call: Call) -> None:
        self._waiting.put(call)
        if self._threads < self.in_flight:
            self._threads += 1
            threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while (call := self._waiting.get()) is not None:
            self._run(call)
