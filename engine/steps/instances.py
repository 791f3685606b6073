"""Starts a user's function for a task. A class under `step` is made once per process."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from cartwheel.engine.api.step import Step, unwrapped
from cartwheel.engine.api.user_function import UserFunction

_INSTANCES_OF_A_CLASS = 4
# By the step's id, and the digest of all that its instance was made from
_kept: dict[tuple[str, bytes], Any] = {}


class Started(NamedTuple):
    name: str
    step: Step
    call: Callable[..., Any]
    # Returns the last pairs, at the task's end
    close: Callable[[], Any] | None = None
    may_hold_records: bool = False


class Starter:
    """Starts the functions of one task."""

    def __init__(self) -> None:
        self._in_use: set[tuple[str, bytes]] = set()

    def start(self, function: UserFunction, loader: object) -> Started:
        """`loader` is what gave the function, and holds all that it has captured."""
        step = function.step
        if not function.is_class:
            return Started(function.name, step, function.bound())
        if function.has_close or not step.is_marked:
            instance = _make(function, step)
        else:
            instance = self._kept_instance(function, step, loader)
        close = _closer(instance, step)
        # An instance may get its `close` in `__init__`.
        holds = function.may_hold_records if function.has_close else close is not None
        return Started(function.name, step, instance.__call__, close, holds)

    def _kept_instance(self, function: UserFunction, step: Step, loader: object) -> Any:
        key = step.id, hashlib.sha256(pickle.dumps(loader)).digest()
        self._in_use.add(key)
        if key not in _kept:
            # A loop may define its class anew in each round, and each instance may hold a model.
            others = [other for other in _kept if other[0] == step.id and other not in self._in_use]
            alike = [other for other in others if type(_kept[other]) is unwrapped(function.target)]
            spared = [] if step.gpus or step.memory else alike[1 - _INSTANCES_OF_A_CLASS :]
            for outdated in set(others) - set(spared):
                del _kept[outdated]
            _kept[key] = _make(function, step)
        return _kept[key]


def forget_instances() -> None:
    """End a job in a process that goes on, as on `inline`."""
    _kept.clear()
    if event_loop := sys.modules.get("cartwheel.engine.steps.event_loop"):
        event_loop.stop()


def _make(function: UserFunction, step: Step) -> Any:
    if not step.is_async:
        return function.bound()()
    from cartwheel.engine.steps import event_loop  # asyncio is slow to import

    return event_loop.call(function.bound())  # an HTTP session binds to the loop that makes it


def _closer(instance: Any, step: Step) -> Callable[[], Any] | None:
    close: Callable[[], Any] | None = getattr(instance, "close", None)
    is_async = inspect.iscoroutinefunction(close) or inspect.isasyncgenfunction(close)
    if close is None or not (is_async or step.is_async):
        return close
    from cartwheel.engine.steps import event_loop

    return lambda: event_loop.call(close)
