"""The checks that both kernels make of what a plugin emits, and their error messages."""

from collections.abc import Iterable
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from cartwheel.engine.errors import PluginError, brief, type_name
from cartwheel.model.limits import LIMITS, MiB


def pairs_in(returned: Any) -> Any:
    """Return an iterator over what Map returned, unless reading it as pairs would be a mistake."""
    if isinstance(returned, dict):
        fix = "Return its .items()"
    elif isinstance(returned, CoroutineType | AsyncGeneratorType):
        if isinstance(returned, CoroutineType):
            returned.close()  # or Python would also warn that it was never awaited
        fix = "Whatever wraps an async function must be `async def` too, or a functools.partial"
    elif isinstance(returned, tuple | str | bytes) or not hasattr(returned, "__iter__"):
        fix = "Write `yield key, value`, or return a list of such pairs"
    else:
        return iter(returned)
    raise PluginError(f"Map returned a bare {type_name(returned)}: {brief(returned)}. {fix}")


def not_a_pair(item: object) -> PluginError:
    return PluginError(
        f"expected a (key, value) tuple, but got the {type_name(item)} {brief(item)}. "
        "Write `yield key, value`"
    )


def generator_returned(value: object) -> PluginError:
    return PluginError(
        f"a function that has a `yield` returned {brief(value)}, which would be lost. "
        "Yield it as (key, value) pairs instead"
    )


def check_combined_to_none(values: Iterable[Any]) -> None:
    if all(value is not None for value in values):
        raise PluginError(
            "Combine returned None. It must return the one value that stands for these"
        )


def pair_too_large() -> PluginError:
    limit = LIMITS.encoded_pair_bytes // MiB
    return PluginError(f"a key and its value may take at most {limit} MiB. Emit smaller pairs")
