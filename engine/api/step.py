"""`step` says how a function that maps or reduces is to be called, and what its tasks reserve."""

import functools
import inspect
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, TypeVar, cast, overload

from cartwheel.engine.errors import StepError, brief
from cartwheel.engine.kernel.grouping import Aggregator
from cartwheel.engine.kernel.scalars import plain_scalar
from cartwheel.model.job.resources import ONE_SLOT, Needs
from cartwheel.model.limits import LIMITS, MiB
from cartwheel.model.sizes import parse_size

F = TypeVar("F", bound=Callable[..., Any])

# The attribute that holds the settings, as a plain dict, since it is pickled with its function
_MARK = "__cartwheel_step__"
_LEAST_GPU_SHARE = 0.01
_MOST_CPUS_OR_GPUS = 4096


@dataclass(frozen=True)
class Step:
    """A function's settings. Those of a function that `step` has not marked are the defaults."""

    # Its qualified name, and any that it was given. Its uses share an equal `rate` or `max_tasks`.
    id: str
    is_marked: bool
    is_async: bool
    batch: int | None = None
    concurrency: int | None = None
    rate: float | None = None
    retries: int = 0
    cpus: int = 1
    gpus: float | None = None
    memory: int = 0
    max_tasks: int | None = None
    backups: bool | None = None
    name: str | None = None

    @property
    def calls_at_once(self) -> int:
        return self.concurrency or (LIMITS.default_async_calls if self.is_async else 1)

    @property
    def is_plain(self) -> bool:
        """Whether the kernel can call it directly, once for each record or key."""
        is_deferred = self.batch or self.is_async or self.calls_at_once > 1
        return not (is_deferred or self.rate or self.retries)

    @property
    def needs(self) -> Needs:
        stated = (self.cpus, self.gpus, self.memory, self.max_tasks)
        return (
            ONE_SLOT
            if Needs(*stated) == ONE_SLOT
            else Needs(*stated, f"{self.id} {self.max_tasks}")
        )

    @property
    def allows_backups(self) -> bool:
        is_costly = self.gpus or self.rate or self.calls_at_once > 1
        return not is_costly if self.backups is None else self.backups


@overload
def step(function: F, /) -> F: ...
@overload
def step(
    *,
    batch: int | None = None,
    concurrency: int | None = None,
    rate: float | None = None,
    retries: int = 0,
    cpus: int = 1,
    gpus: float | None = None,
    memory: int | str | None = None,
    max_tasks: int | None = None,
    backups: bool | None = None,
    name: str | None = None,
) -> Callable[[F], F]: ...
def step(function: Any = None, /, **settings: Any) -> Any:
    """Mark a function or class that maps or reduces. It can still be called as it was.

    batch: a map gets two lists, of up to this many keys and their values
    concurrency: this many calls at once in each task, on an event loop or in threads
    rate: at most this many calls a second, over the whole job
    retries: a call that raises is made again, up to this many times
    cpus, gpus, memory: reserved for each task
    max_tasks: the most tasks of this step at once
    backups: whether a task that stands still may be run twice at once
    name: the stage's name
    """
    checked = {name: _checked(name, value) for name, value in settings.items()}
    checked = {name: value for name, value in checked.items() if value is not None}
    mark = functools.partial(_marked, settings=checked)
    return mark if function is None else mark(function)


def step_of(target: Any) -> Step:
    layers = _layers_of(target)
    core = unwrapped(target)
    called = core if inspect.isroutine(core) else _call_method(core)
    marks = [mark for each in (called, *reversed(layers)) if (mark := _mark_of(each)) is not None]
    settings = {name: value for mark in marks for name, value in mark.items()}
    named = core if hasattr(core, "__qualname__") else type(core)
    id = f"{getattr(named, '__module__', '')}.{named.__qualname__}"
    if id.endswith("<lambda>"):
        id += f":{core.__code__.co_firstlineno}"
    if name := settings.get("name"):
        id += f" {name}"
    is_async = inspect.iscoroutinefunction(called) or inspect.isasyncgenfunction(called)
    return Step(id, bool(marks), is_async, **settings)


def unwrapped(target: Any) -> Any:
    """Return the function, class or instance inside any `functools.partial`s."""
    return _layers_of(target)[-1]


def _layers_of(target: Any) -> list[Any]:
    layers = [target]
    while isinstance(layers[-1], functools.partial):
        layers.append(layers[-1].func)
    return layers


def _call_method(item: Any) -> Any:
    return inspect.getattr_static(item if isinstance(item, type) else type(item), "__call__", None)


def _mark_of(item: Any) -> dict[str, Any] | None:
    mark = getattr(item, _MARK, None)
    return mark if isinstance(mark, dict) else None  # a mock or a proxy has every attribute


def _marked(target: F, settings: dict[str, Any]) -> F:
    """Return the target with the settings. What other code may be using is left as it is."""
    if not callable(target):
        raise StepError(
            f"step marks a function or a class, not {brief(target)}. "
            "Give its settings by name, as in step(batch=64)"
        )
    if isinstance(target, Aggregator):
        raise StepError(f"{target!r} runs in the kernel, so step has nothing to change in it")
    marked: Any
    if inspect.isfunction(target) and not _is_importable(target):
        marked = _copy_of(target)
    elif isinstance(target, type) and not (_is_importable(target) or _MARK in vars(target)):
        marked = target
    else:
        marked = functools.partial(target)
        marked.__module__ = getattr(target, "__module__", None)  # where its annotations resolve
    setattr(marked, _MARK, (_mark_of(target) or {}) | settings)
    return cast(F, marked)


def _is_importable(item: Any) -> bool:
    """Return whether its name leads to it, which is not yet so while a decorator runs."""
    found = sys.modules.get(item.__module__)
    for name in item.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is item


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(copy, name, getattr(function, name))
    return copy


def _checked(name: str, given: Any) -> Any:
    if name not in _SETTINGS:
        raise StepError(f"step has no setting {name!r}. Its settings are {', '.join(_SETTINGS)}")
    if given is None:
        return None
    wanted, is_valid = _SETTINGS[name]
    value = plain_scalar(given)
    if name == "memory" and isinstance(value, str):
        value = parse_size(value)
    if not is_valid(value):
        raise StepError(f"step's {name} must be {wanted}, not {brief(given)}")
    return value


def _whole(least: int, most: int) -> tuple[str, Callable[[Any], bool]]:
    wanted = f"a whole number from {least} to {most:,}"
    return wanted, lambda value: type(value) is int and least <= value <= most


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf


def _is_gpus(value: Any) -> bool:
    return _is_number(value) and (
        _LEAST_GPU_SHARE <= value < 1 or (value <= _MOST_CPUS_OR_GPUS and value == int(value))
    )


def _is_name(value: Any) -> bool:
    is_text = isinstance(value, str) and value.isprintable()
    return is_text and bool(value.strip()) and len(value) <= LIMITS.stage_name_chars


_SETTINGS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "batch": _whole(1, LIMITS.batch_records),
    "concurrency": _whole(1, LIMITS.concurrent_calls),
    "rate": ("a number of calls a second, above 0", lambda value: _is_number(value) and value > 0),
    "retries": _whole(0, LIMITS.retries),
    "cpus": _whole(1, _MOST_CPUS_OR_GPUS),
    "gpus": (f"a whole number, or a fraction of one GPU from {_LEAST_GPU_SHARE} up", _is_gpus),
    "memory": ('a size of 1M or more, such as "20G"', lambda v: type(v) is int and v >= MiB),
    "max_tasks": _whole(1, LIMITS.tasks_per_stage),
    "backups": ("True or False", lambda value: type(value) is bool),
    "name": (f"a line of up to {LIMITS.stage_name_chars} characters", _is_name),
}
