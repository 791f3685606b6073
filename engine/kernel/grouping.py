"""What both kernels are told, and what both say when a plugin breaks a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from cartwheel.model.limits import KiB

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
