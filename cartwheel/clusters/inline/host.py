"""Runs a task on the caller's own thread, so that its exceptions and breakpoints reach them."""

from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

from cartwheel.clusters.inline.importer import PluginModules
from cartwheel.engine.progress import Meter
from cartwheel.engine.redaction import hide_in_exception
from cartwheel.engine.task.execute import execute, failure_of, users_exception
from cartwheel.model.errors import CartwheelError
from cartwheel.model.execution.failures import Outcome, TaskFailureError
from cartwheel.model.execution.task_protocol import LocalAssignment
from cartwheel.model.execution.tasks import Assignment, PlanTask
from cartwheel.worker.host import Runner, TaskHost
from cartwheel.worker.shuffle.store import ShuffleStore

T = TypeVar("T")


def run_inline(
    assignment: Assignment, store: ShuffleStore, scratch: Path, modules: PluginModules
) -> Outcome:
    """Return the attempt's outcome, or raise the exception of the user's code."""
    try:
        return _result_of(_InlineHost(assignment, store, scratch, modules).run())
    except _UserCodeRaised as raised:
        error = raised.args[0]
    raise error


class _UserCodeRaised(Exception):
    """Carries the user's exception past the host, which would take an OSError for its own."""


@dataclass
class _InlineHost(TaskHost):
    modules: PluginModules
    has_own_scratch = False

    def runner(self) -> AbstractAsyncContextManager[Runner]:
        return nullcontext(self._call_engine)

    async def _call_engine(self, local: LocalAssignment) -> Outcome:
        is_driver = isinstance(self.assignment.task, PlanTask)
        try:
            with self.modules.of_driver() if is_driver else nullcontext():
                return execute(local, Meter(), lambda block: _result_of(self.read_block(block)))
        except BaseException as error:
            cause = users_exception(error)
            if isinstance(cause, CartwheelError | TaskFailureError) or not hide_in_exception(cause):
                return failure_of(error, self.assignment.environment.plugin)
            raise _UserCodeRaised(cause) from None


def _result_of(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, and so needs no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return cast(T, stop.value)
    raise AssertionError("a task host on `inline` must not wait for an event loop")
