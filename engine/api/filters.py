"""Makes a map of the function that `filter` is given. Its `step` settings apply as they are."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from types import AsyncGeneratorType, CoroutineType, GeneratorType, SimpleNamespace
from typing import Any

from cartwheel.engine.api.step import Step, unwrapped
from cartwheel.engine.api.user_function import UserFunction, check_step
from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.engine.kernel.grouping import Aggregator

_Pairs = list[tuple[Any, Any]] | None


@dataclass(frozen=True)
class Filter(UserFunction):
    """Its `target` says whether to keep a pair, and what `bound` gives emits those pairs."""

    def bound(self) -> Callable[..., Any]:
        target, step = super().bound(), self.step
        if not self.is_class:
            return _keeping(target, step)

        def make() -> SimpleNamespace:
            instance = target()
            close = getattr(instance, "close", None)
            return SimpleNamespace(__call__=_keeping(instance.__call__, step), close=close)

        return make

    @property
    def may_hold_records(self) -> bool:
        return False


def filter_of(target: Any) -> Filter:
    check_step("filter's function", target, "key", "value", takes_batches=True)
    if isinstance(target, Aggregator):
        raise PluginError(f"{target!r} reduces, and cannot be filter's function")
    function = Filter(target)
    core = unwrapped(target)
    owner = core if isinstance(core, type) else type(core)
    parts = [core, owner.__call__] if not function.step.batch else []
    if function.has_close:
        parts.append(core.close)
    if any(inspect.isgeneratorfunction(part) or inspect.isasyncgenfunction(part) for part in parts):
        raise PluginError(
            "filter's function must return whether to keep the pair, without `yield`. "
            "To emit pairs, use map"
        )
    return function


def _keeping(test: Callable[..., Any], step: Step) -> Callable[..., Any]:
    def keep(key: Any, value: Any) -> _Pairs:
        verdict = test(key, value)
        if verdict is True or (verdict is not False and _is_true(verdict)):
            return [(key, value)]
        return None

    def keep_of_batch(keys: list[Any], values: list[Any]) -> _Pairs:
        pairs = list(zip(keys, values, strict=True))
        return _chosen(pairs, test(keys, values))

    async def keep_async(key: Any, value: Any) -> _Pairs:
        return [(key, value)] if _is_true(await test(key, value)) else None

    async def keep_of_batch_async(keys: list[Any], values: list[Any]) -> _Pairs:
        pairs = list(zip(keys, values, strict=True))
        answer = test(keys, values)
        is_streamed = inspect.isasyncgen(answer)
        return _chosen(pairs, [each async for each in answer] if is_streamed else await answer)

    if step.batch:
        return keep_of_batch_async if step.is_async else keep_of_batch
    return keep_async if step.is_async else keep


def _is_true(verdict: Any) -> bool:
    """Refuse what has yet to be run, since it is always true."""
    if isinstance(verdict, GeneratorType | AsyncGeneratorType | CoroutineType):
        fix = "Return True or False, as any(...) does"
        if isinstance(verdict, CoroutineType):
            verdict.close()  # or Python would also warn that it was never awaited
            fix = "Whatever wraps an async function must be `async def` too, and await it"
        raise PluginError(f"filter's function returned a {type_name(verdict)}. {fix}")
    return bool(verdict)


def _chosen(pairs: list[tuple[Any, Any]], answer: Any) -> _Pairs:
    if hasattr(answer, "to_pylist"):  # Arrow's own scalars are all true in its older releases
        answer = answer.to_pylist()
    is_list = isinstance(answer, Iterable) and not isinstance(answer, str | bytes | Mapping | Set)
    verdicts = list(answer) if is_list else []
    if len(verdicts) != len(pairs) or any(isinstance(each, tuple) for each in verdicts):
        raise PluginError(
            "with batch, filter's function must return True or False for each record. "
            f"For {len(pairs):,} it returned {brief(verdicts if is_list else answer)}"
        )
    return [pair for pair, verdict in zip(pairs, verdicts, strict=True) if _is_true(verdict)]
