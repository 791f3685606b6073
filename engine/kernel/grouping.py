"""What both kernels are told, and what both say when a plugin breaks a rule."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from cartwheel.engine.blame import PluginError, brief, type_name
from cartwheel.model.limits import LIMITS, KiB, MiB

# A block ends with the record that takes it to this size.
BLOCK_BYTES = 4 * KiB
# A large group is cut into records of about this size, so that merging needs little memory.
RECORD_BYTES = 32 * KiB


class Fold(IntEnum):
    """A reduction that the kernel does by itself, as early and as often as it can."""

    NONE = 0
    COUNT = 1
    SUM = 2
    MEAN = 3
    MIN = 4
    MAX = 5
    TOP = 6


@dataclass(frozen=True)
class Grouping:
    """How a shuffle orders and shrinks its pairs.

    Records are sorted by routing key (with `partition`), then key, then `value_order`'s result.
    MIN, MAX and TOP keep the `keep` best values, judged by `rank` or else by the value itself.
    """

    partition: Callable[[Any], Any] | None = None
    value_order: Callable[[Any], Any] | None = None
    combine: Callable[[Any, Any], Any] | None = None
    fold: Fold = Fold.NONE
    keep: int = 1
    rank: Callable[[Any], Any] | None = None


def pairs_in(returned: Any) -> Any:
    """An iterator over what Map returned, unless reading it as pairs would be a mistake."""
    if isinstance(returned, dict):
        fix = "Return its .items()"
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
