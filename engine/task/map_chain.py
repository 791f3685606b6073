"""A task's maps, joined end to end in front of its output."""

import functools
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from cartwheel.engine.api.user_function import UserFunction
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel import Mapper, Sink
from cartwheel.engine.origins import Trail
from cartwheel.engine.program import Program
from cartwheel.engine.progress import Meter
from cartwheel.engine.readers.bad_records import Skipper
from cartwheel.engine.readers.feed import Enough
from cartwheel.engine.steps.instances import Started, Starter
from cartwheel.engine.steps.pacer import TakeTurns
from cartwheel.engine.task.quota import Ledger, Quota
from cartwheel.model.execution.plan import Split
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import StageTask

if TYPE_CHECKING:
    from cartwheel.engine.steps.runner import StepRunner


class MapChain:
    """Starts the maps and links them. The task's input goes into `sink`."""

    sink: Sink

    def __init__(
        self,
        program: Program,
        task: StageTask,
        local: LocalAssignment,
        end: Sink,
        meter: Meter,
        take_turns: TakeTurns,
        stack: ExitStack,
    ) -> None:
        self.trail = Trail()
        self.skipper: Skipper | None = None
        self._quota: Quota | None = None
        self._ledger: Ledger | None = None
        self._task = task
        self._scratch = local.scratch
        self._meter = meter
        self._take_turns = take_turns
        self._stack = stack
        self._starter = Starter()
        # What ends each function, last function first
        self._closers: list[Callable[[], None]] = []
        self._runners: list[StepRunner] = []
        stack.callback(self._closers.clear)  # They refer back to this, and hold the output.
        self._link(end)

        started = [self._starter.start(load(), load) for load in program.maps]
        holders = [at for at, function in enumerate(started) if function.may_hold_records]
        skippable = min(holders, default=len(started))
        if task.quota is not None:
            self._quota = Quota(task.quota, self.sink, meter)
            self._link(self._quota.sink)
        for function in reversed(started[skippable:]):
            self._link(Mapper(self._wired(function), self.sink))
        after_the_skipper = len(self._runners)
        reads_records = isinstance(task.source, Split) and program.pairs is None
        if task.options.skip_bad and (reads_records or program.follows_reading):
            holder = started[skippable].name if holders else ""
            most = task.options.skip_bad
            self.skipper = Skipper(most, self.sink, holder, self.trail, meter, local, stack)
            self._link(self.skipper.sink)
            if not holders and task.output_kind in ("parts", "chunks"):
                from cartwheel.engine.writers.checking import checked_early

                # To be skipped, what cannot be written must fail before it is held.
                self.sink = checked_early(program.writing, self.sink)
        for function in reversed(started[:skippable]):
            self._link(Mapper(self._wired(function), self.sink))
        if self.skipper is not None and len(self._runners) > after_the_skipper:
            self._runners[after_the_skipper].is_last_to_delay = True

    def reducing_by(self, function: UserFunction, loader: object) -> Callable[..., Any]:
        """Start a reduce whose pairs go into `sink`, and return what to call for each key."""
        return self._wired(self._starter.start(function, loader), reduces=True)

    def open_ledger(self) -> Ledger | None:
        """Return what must admit each record, if any. Call this once all functions are started."""
        if self._quota is not None and self._runners:
            self._ledger = Ledger(self._quota, self._runners, self.skipper, self.trail, self._meter)
        return self._ledger

    def close(self) -> None:
        for close in reversed(self._closers):
            with suppress(Enough):
                close()
        if self._ledger is not None:
            self._ledger.close()

    def _link(self, sink: Sink) -> None:
        self.sink = sink
        self._meter.tallies.append(functools.partial(getattr, sink, "added"))

    def _wired(self, function: Started, *, reduces: bool = False) -> Callable[..., Any]:
        """Return what the kernel is to call in front of `sink`."""
        if function.close is not None:
            self._closers.append(functools.partial(self._emit_last, function, self.sink))
        if function.step.is_plain:
            return function.call
        from cartwheel.engine.steps.runner import StepRunner, Surroundings  # few jobs need it

        waiting_bytes = self._task.options.memory // 4
        around = Surroundings(self.trail, self._take_turns, self._scratch, waiting_bytes)
        following = self._runners[-1] if self._runners else None
        runner = StepRunner(function, self.sink, following, around, reduces=reduces)
        self.trail.has_delays = True
        self._runners.append(runner)
        self._closers.append(functools.partial(self._flush, runner, function))
        self._stack.callback(runner.close)
        self._meter.tallies.append(runner.caller.moves)
        self._meter.held_back.append(lambda: runner.caller.held_back_s)
        self._meter.unfinished.append(lambda: runner.unfinished)
        return runner.take

    def _flush(self, runner: "StepRunner", function: Started) -> None:
        try:
            if not self._meter.has_enough:
                runner.flush()
        finally:
            if self._meter.has_enough and function.close is not None:
                runner.caller.wind_down()  # before what those calls use is closed

    def _emit_last(self, function: Started, downstream: Sink) -> None:
        assert function.close is not None
        if self._meter.has_enough:
            downstream = Mapper(lambda key, value: None, Sink())
        try:
            pairs = function.close()
            if self.skipper is not None and not function.may_hold_records and pairs is not None:
                raise PluginError(
                    f"the close() of {function.name} returned pairs, which --skip-bad may have "
                    "left incomplete. Have it yield them, and then no record is skipped in it"
                )
            downstream.add_pairs(pairs)
        except Exception as error:
            if self.skipper is not None:
                self.skipper.explain(error)
            raise
