"""A user's function or class, with the options that it takes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cartwheel.engine.api.step import Step, step_of, unwrapped
from cartwheel.engine.errors import PluginError, StepError, brief


@dataclass(frozen=True)
class UserFunction:
    target: Callable[..., Any]
    options: dict[str, Any] = field(default_factory=dict)

    def bound(self) -> Callable[..., Any]:
        return functools.partial(self.target, **self.options) if self.options else self.target

    @property
    def step(self) -> Step:
        return step_of(self.target)

    @property
    def name(self) -> str:
        core = unwrapped(self.target)
        return str(getattr(core, "__name__", type(core).__name__.removeprefix("_")))

    @property
    def is_class(self) -> bool:
        return _class_in(self.target) is not None

    @property
    def has_close(self) -> bool:
        return hasattr(_class_in(self.target), "close")

    @property
    def may_hold_records(self) -> bool:
        """Whether it may keep records to emit later. Concurrent calls close only a connection."""
        close = getattr(_class_in(self.target), "close", None)
        is_concurrent = self.step.is_async or self.step.calls_at_once > 1
        yields = inspect.isgeneratorfunction(close) or inspect.isasyncgenfunction(close)
        return close is not None and (yields or not is_concurrent)


def _class_in(target: Any) -> type | None:
    """Return the class that a task makes an instance of. A step's may have arguments bound."""
    core = unwrapped(target)
    is_class = isinstance(core, type) and (core is target or step_of(target).is_marked)
    return core if is_class else None


def check_step(role: str, target: Any, *parameters: str, takes_batches: bool = False) -> None:
    """Refuse what could not map or reduce with these parameters."""
    _check_parameters(role, target, parameters)
    if step_of(target).batch and not takes_batches:
        raise StepError(
            f"batch is only for a map, and {role} gets one key at a time. "
            "In a flow, put a map with batch after it"
        )


def check_callable(role: str, target: Any, *parameters: str) -> None:
    """Refuse what could not be called plainly with these parameters."""
    _check_parameters(role, target, parameters)
    check_is_no_step(role, target)


def check_is_no_step(role: str, target: Any) -> None:
    step = step_of(target)
    if step.is_async or step.is_marked:
        raise StepError(
            f"{role} must be a plain function, without `{'async' if step.is_async else 'step'}`. "
            "That is only for a function that maps or reduces"
        )


def _check_parameters(role: str, target: Any, parameters: tuple[str, ...]) -> None:
    wanted = f"{role} must be a function of ({', '.join(parameters)})"
    if not callable(target):
        raise PluginError(f"{wanted}, not {brief(target)}")
    arguments = parameters
    if len(parameters) > 1 and (kind := _class_in(target)):
        if not any("__call__" in vars(base) for base in kind.__mro__):
            raise PluginError(f"{wanted}, or a class with such a __call__ method")
        if not _can_take(target):
            raise PluginError(
                f"{kind.__name__} is made with no arguments but the job's options. "
                "To make its parameters options, write `def __init__(self, *, ...)`"
            )
        target = kind.__call__
        arguments = ("self", *parameters) if inspect.isfunction(target) else parameters
    if not _can_take(target, *arguments):
        signature = inspect.signature(target, follow_wrapped=False)
        raise PluginError(f"{wanted}, but it takes {signature}")


def _can_take(target: Any, *arguments: str) -> bool:
    try:
        signature = inspect.signature(target, follow_wrapped=False)
    except (TypeError, ValueError):
        return True  # some built-ins keep their signature to themselves
    positional = [p for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    try:
        signature.replace(parameters=positional).bind(*arguments)
    except TypeError:
        return False
    return True
