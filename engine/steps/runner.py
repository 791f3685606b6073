"""Runs a step within a task: takes its inputs, and passes on its results in input order."""

import functools
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from cartwheel.engine.counters import add_counts
from cartwheel.engine.errors import (
    PluginError,
    add_note,
    brief,
    may_be_of_one_record,
    note_key,
    note_pair,
    note_place,
    note_record,
)
from cartwheel.engine.held_pairs import HeldPairs, frozen, size_of, thawed
from cartwheel.engine.kernel import Sink
from cartwheel.engine.origins import Origin, Trail
from cartwheel.engine.steps.callers import Call, Caller, ThreadCaller
from cartwheel.engine.steps.instances import Started
from cartwheel.engine.steps.pacer import TakeTurns

# Finished calls wait for a slow one before them, up to this many for each that may be in flight.
_RESULTS_PER_CALL = 100
_UNMEASURED_PER_CALL = 4
_NO_BAD_RECORD = (
    "Each part of this batch succeeded by itself, so no one record is at fault. "
    "If the batch was too large, lower step's batch. If the fault passes, give the step retries"
)
_GETS_LISTS = "A step with batch gets two lists: the sources or keys, and their records"
_AFTER_A_BATCH = (
    "--skip-bad cannot tell which record of a batch gave this pair. "
    "Catch the error in the step that raised it"
)


@dataclass(frozen=True)
class Surroundings:
    """What a task gives all its steps."""

    trail: Trail
    take_turns: TakeTurns
    scratch: str
    # The most that a step's finished results may take while they wait
    waiting_bytes: int


class _Input(NamedTuple):
    origin: Origin
    key: Any
    # A map's frozen value, or the values of each side of a reduce
    values: Any


@dataclass(slots=True)
class _Pending:
    """A call whose results have yet to be passed on."""

    inputs: list[_Input]
    # Whether its record would have a call to itself, wherever the task had begun
    is_apart: bool
    size: int = 0


class StepRunner:
    """Its `take` stands in for the user's function, and `flush` ends the calls in flight."""

    def __init__(
        self,
        function: Started,
        downstream: Sink,
        following: "StepRunner | None",
        around: Surroundings,
        *,
        reduces: bool = False,
    ) -> None:
        self.caller = _caller_for(function)(function, reduces, around.take_turns)
        # How many inputs it has taken and not finished
        self.unfinished = 0
        # Whether a failure downstream comes before `pass_on` returns, and can still be undone
        self.is_last_to_delay = False
        self.is_passing_on = False
        self._step = function.step
        self._downstream = downstream
        self._following = following
        self._around = around
        self._trail = around.trail
        self._reduces = reduces
        self._gathered: list[_Input] = []
        # A record whose inputs have filled a batch, and so keeps its next ones apart too
        self._large_origin: Origin | None = None
        # The calls in input order, and all that are pending, with those made to narrow a batch
        self._calls: deque[Call] = deque()
        self._pending: dict[Call, _Pending] = {}
        self._waiting_bytes = 0
        self._has_succeeded = False

    def take(self, key: Any, *values: Any) -> None:
        origin = self._trail.current or Origin()
        taken = _Input(origin, key, values if self._reduces else frozen(values[0]))
        origin.holds += 1
        self.unfinished += 1
        self._gathered.append(taken)
        # To set a record aside, its batch must know that it has all of that record's inputs.
        looks_ahead = bool(self._step.batch and self._trail.judge)
        while len(self._gathered) >= (self._step.batch or 1) + looks_ahead:
            self._call_next()

    def flush(self) -> None:
        while self._gathered:
            self._call_next()
        self._drain()

    def close(self) -> None:
        self.caller.close()
        for call in self._pending:
            if call.is_done:
                call.emitted.clear()

    def _drain(self) -> None:
        while self._calls:
            self._collect(wait=True)

    def _find_the_failure(self) -> None:
        """Begin no call until those in flight have ended. A later step has the earlier records."""
        if self._following is not None:
            self._following._find_the_failure()
        self._drain()

    def _call_next(self) -> None:
        if self._trail.is_doomed:
            self._find_the_failure()
        size = self._size_of_next()
        inputs, self._gathered = self._gathered[:size], self._gathered[size:]
        most = self._step.calls_at_once
        if good := self._without_bad(inputs):
            is_apart = (self._step.batch or 1) == 1 or good[0].origin is self._large_origin
            self._calls.append(self._started(good, is_apart))
        self._collect(wait=False)
        while self._calls and (
            self.caller.in_flight >= most
            or len(self._calls) >= _RESULTS_PER_CALL * most
            or self._waiting_bytes > self._around.waiting_bytes
        ):
            self._collect(wait=True)

    def _size_of_next(self) -> int:
        """With `--skip-bad`, a record is in one batch, or in batches that have no other."""
        size = self._step.batch or 1
        if not (self._step.batch and self._trail.judge):
            return size
        sizes = [len(group) for group in _by_origin(self._gathered)]
        first = self._gathered[0].origin
        if first is self._large_origin or sizes[0] > size:
            self._large_origin = first
            return min(sizes[0], size)
        return max(total for total in itertools.accumulate(sizes) if total <= size)

    def _without_bad(self, inputs: list[_Input]) -> list[_Input]:
        """Leave out what came from a record that has been set aside since."""
        if self._trail.judge is None:
            return inputs
        self._release([each for each in inputs if each.origin.error is not None])
        return [each for each in inputs if each.origin.error is None]

    def _started(self, inputs: list[_Input], is_apart: bool = False) -> Call:
        trail = self._trail
        may_be_skipped = inputs[0].origin.reject is not None

        def note_failure(call: Call) -> None:
            trail.failed_calls[call] = may_be_skipped and may_be_of_one_record(call.error)

        arguments = functools.partial(self._arguments, inputs)
        call = Call(arguments, HeldPairs(self._around.scratch), note_failure)
        self._pending[call] = _Pending(inputs, is_apart)
        self._mark(self._calls[0] if self._calls else call)
        self.caller.start(call)
        return call

    def _mark(self, oldest: Call) -> None:
        if self._trail.mark is not None:
            inputs = self._pending[oldest].inputs
            place = self._origin_of_batch(inputs).place()
            self._trail.mark(f"at {place}" + ", or in a later call" * (self.caller.in_flight > 1))

    def _arguments(self, inputs: list[_Input]) -> tuple[Any, ...]:
        if self._step.batch:
            return [each.key for each in inputs], [thawed(each.values) for each in inputs]
        _, key, values = inputs[0]
        return (key, *values) if self._reduces else (key, thawed(values))

    def _collect(self, *, wait: bool) -> None:
        """Take in the calls that have finished, and pass on the results that are next in order."""
        if wait:
            self._mark(self._calls[0])
        while self._note_finished(wait=wait):
            wait = False
        while self._calls and self._calls[0].is_done:
            self._deliver(self._calls.popleft())

    def _note_finished(self, *, wait: bool) -> bool:
        if call := self.caller.next_finished(wait=wait):
            pending = self._pending[call]
            pending.size = call.emitted.size + sum(map(self._size_while_waiting, pending.inputs))
            self._waiting_bytes += pending.size
        return call is not None

    def _size_while_waiting(self, taken: _Input) -> int:
        """A key's values, or the copy of a file, may be large. Few of those may wait."""
        if self._reduces or taken.origin.on_done is not None:
            return self._around.waiting_bytes // (_UNMEASURED_PER_CALL * self._step.calls_at_once)
        return size_of(taken.values)

    def _deliver(self, call: Call) -> bool:
        """Pass on a call's results, or find its bad records. Return whether it had any."""
        pending = self._pending.pop(call)
        inputs = pending.inputs
        self._waiting_bytes -= pending.size
        self._trail.failed_calls.pop(call, None)
        parts = _by_origin(inputs) if self._trail.judge else [[each] for each in inputs]
        origin = self._origin_of(call, pending)
        try:
            if len(parts) == 1 or not _may_have_a_cause_in(call.error):
                self.is_passing_on = True
                self._trail.run(origin, self._pass_on, call)
                is_settled = origin.error is None and not origin.has_surplus
                if len(parts) == 1 or is_settled or not origin.can_be_narrowed:
                    self._release(inputs)
                    return origin.error is not None
        except BaseException as error:
            if self._step.batch and isinstance(error, TypeError | AttributeError | PluginError):
                add_note(error, "" if self._has_succeeded else _GETS_LISTS)
            self._note_place(error, inputs)
            raise
        finally:
            self.is_passing_on = False
            call.emitted.clear()
        if not (self._narrow(parts) or origin.has_surplus):
            self._fail(call.error or PluginError(f"a batch's pairs failed: {origin.error}"), inputs)
        return True

    def _origin_of(self, call: Call, pending: _Pending) -> Origin:
        first, last = pending.inputs[0].origin, pending.inputs[-1].origin
        # Whether a later step's failure can be skipped must not depend on where batches fall.
        is_alone_by_chance = self._trail.judge and not (pending.is_apart or self.is_last_to_delay)
        if first is last and (call.error is not None or not is_alone_by_chance):
            return first
        return self._origin_of_batch(pending.inputs)

    def _pass_on(self, call: Call) -> None:
        if call.error is not None:
            raise call.error
        self._has_succeeded = True
        add_counts(call.counts)
        call.emitted.pass_on(self._downstream)

    def _narrow(self, parts: list[list[_Input]]) -> bool:
        """Call each half of a failed batch, in turn. Return whether either had a bad record."""
        middle = len(parts) // 2
        has_bad = False
        for half in (parts[:middle], parts[middle:]):
            inputs = list(itertools.chain.from_iterable(half))
            call = self._started(inputs)
            while not call.is_done:
                self._note_finished(wait=True)
            has_bad |= self._deliver(call)
        return has_bad

    def _fail(self, error: BaseException, inputs: list[_Input]) -> NoReturn:
        self._trail.fail()
        self._note_place(error, inputs)
        add_note(error, _NO_BAD_RECORD)
        raise error

    def _origin_of_batch(self, inputs: list[_Input]) -> Origin:
        first, last = (_namer(each) for each in (inputs[0], inputs[-1]))
        return Origin(
            (lambda: f"the batch from {first()} to {last()}") if len(inputs) > 1 else first,
            objection=_AFTER_A_BATCH,
            can_be_narrowed=self.is_last_to_delay,
        )

    def _note_place(self, error: BaseException, inputs: list[_Input]) -> None:
        origin, key, values = inputs[0]
        if len(inputs) > 1:
            note_place(error, f"at {self._origin_of_batch(inputs).place()}")
        elif self._reduces:
            note_key(error, key)
        elif place := origin.place():
            note_record(error, place, thawed(values))
        else:
            note_pair(error, key, thawed(values))

    def _release(self, inputs: list[_Input]) -> None:
        self.unfinished -= len(inputs)
        for each in inputs:
            self._trail.release(each.origin)


def _caller_for(function: Started) -> type[Caller]:
    if function.step.is_async:
        from cartwheel.engine.steps.async_caller import AsyncCaller  # asyncio is slow to import

        return AsyncCaller
    return ThreadCaller if function.step.calls_at_once > 1 else Caller


def _by_origin(inputs: list[_Input]) -> list[list[_Input]]:
    return [list(group) for _, group in itertools.groupby(inputs, lambda each: each.origin)]


def _namer(taken: _Input) -> Callable[[], str]:
    place, key = taken.origin.place, taken.key
    return lambda: place() or f"key {brief(key)}"


def _may_have_a_cause_in(error: BaseException | None) -> bool:
    """Return whether one of a batch's records may have caused the error."""
    return isinstance(error, PluginError) or may_be_of_one_record(error)
