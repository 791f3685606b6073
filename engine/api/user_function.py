"""A user's function or class, with the options that it takes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cartwheel.engine.errors import PluginError, brief


@dataclass(frozen=True)
class UserFunction:
    target: Callable[..., Any]
    options: dict[str, Any] = field(default_factory=dict)

    def bound(self) -> Callable[..., Any]:
        return functools.partial(self.target, **self.options) if self.options else self.target

    def start(self) -> tuple[Callable[..., Any], Callable[[], Any]]:
        """Return what a task calls for each record or key, and what it calls at its end."""
        if not isinstance(self.target, type):
            return self.bound(), emit_nothing
        instance = self.target(**self.options)
        return instance.__call__, getattr(instance, "close", emit_nothing)


def emit_nothing() -> None:
    return None


def check_callable(role: str, target: Any, *parameters: str) -> None:
    """Refuse what could not be called with these parameters."""
    wanted = f"{role} must be a function of ({', '.join(parameters)})"
    if not callable(target):
        raise PluginError(f"{wanted}, not {brief(target)}")
    arguments = parameters
    if isinstance(target, type) and len(parameters) > 1:
        if not any("__call__" in vars(base) for base in target.__mro__):
            raise PluginError(f"{wanted}, or a class with such a __call__ method")
        target = target.__call__
        arguments = ("self", *parameters) if inspect.isfunction(target) else parameters
    if inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target):
        raise PluginError(f"{wanted}, without `async`. It may call asyncio.run itself")
    try:
        signature = inspect.signature(target, follow_wrapped=False)
    except (TypeError, ValueError):
        return  # some built-ins keep their signature to themselves
    positional = [p for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    try:
        signature.replace(parameters=positional).bind(*arguments)
    except TypeError:
        raise PluginError(f"{wanted}, but it takes {signature}") from None
