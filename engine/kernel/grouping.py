"""What both kernels are told about a shuffle: how to order its pairs, and how to shrink them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import Any, ClassVar, NamedTuple

from cartwheel.model.limits import KiB

# A block ends with the record that takes it to this size.
BLOCK_BYTES = 4 * KiB
# A large group is cut into records of about this size, so that merging needs little memory.
RECORD_BYTES = 32 * KiB

_VALUES_PER_MERGE = 4096

# The state of MIN, MAX and TOP: a rank and a value. The best value has the least rank.
Ranked = tuple[bytes, Any]
# The state of DISTINCT and QUANTILE: a value, and how many times it came
Tally = tuple[Any, int]


class Fold(IntEnum):
    """How the native kernel runs an aggregator: by calling its methods, or by C code of its own."""

    PYTHON = 1
    COUNT = 2
    SUM = 3
    MEAN = 4
    MIN = 5
    MAX = 6
    TOP = 7
    DISTINCT = 8
    QUANTILE = 9
    MEMBERS = 10

    @property
    def is_tallied(self) -> bool:
        """Whether it needs each different value, so that its states have no bound."""
        return self in (Fold.DISTINCT, Fold.QUANTILE)


@dataclass(frozen=True)
class Aggregator:
    """A reducer that works on partial states, on both sides of a shuffle.

    Each value becomes a state, which may be anything that a job could emit as a value. The kernel
    merges a key's states before it writes them, and whenever they outgrow their buffer. States are
    always in input order, and the result must not depend on when they were merged.
    """

    fold: ClassVar[Fold] = Fold.PYTHON
    # Whether a result can stand for the values that it was made from
    can_be_combine: ClassVar[bool] = False
    # For the error when a plugin names the class and leaves out its arguments
    usage: ClassVar[str] = "its arguments"

    def __init_subclass__(cls) -> None:
        # An inherited fold would make the native kernel ignore the methods that `cls` overrides.
        cls.fold = vars(cls).get("fold", Fold.PYTHON)

    def create(self, value: Any) -> Any:
        """Return the state of one value."""
        raise NotImplementedError

    def merge(self, states: Iterable[Any]) -> list[Any]:
        """Return a few states that stand for all of these."""
        raise NotImplementedError

    def finish(self, states: Iterable[Any], count: int) -> Any:
        """Return the result for states that stand for `count` values. They may be unmerged."""
        raise NotImplementedError

    def finish_tallies(self, tallies: Sequence[Tally], count: int) -> Any:
        """Return a tallied fold's result. It gets one tally for each value, in key order."""
        raise NotImplementedError

    def finish_empty(self) -> Any:
        """Return the result of a member that has had nothing but None."""
        return None

    @property
    def members(self) -> tuple["Member", ...]:
        """The aggregators whose results make up this one's, if its fold is MEMBERS."""
        return ()

    @property
    def settings(self) -> tuple[Any, ...]:
        """Its arguments as plain values. A function may be edited, so it is only True."""
        return tuple(callable(setting) or setting for setting in vars(self).values())

    def __call__(self, key: object, values: Iterable[Any]) -> Any:
        """Reduce the values here and now, with the same result as in a job."""
        states: list[Any] = []
        count = 0
        unread = iter(values)
        while batch := list(islice(unread, max(_VALUES_PER_MERGE, len(states)))):
            earlier = self.merge(states) if states else []
            states = [*earlier, *map(self.create, batch)]
            count += len(batch)
        return self.finish(states, count)

    def __repr__(self) -> str:
        return type(self).__name__.removeprefix("_")


class Member(NamedTuple):
    """One result of an `Aggregate`."""

    name: str
    # None for the whole value
    field: str | None
    aggregator: Aggregator
    # The number of the member whose states it is made from, which is its own unless an earlier one
    # has the same. It is None for a count of all the values, which needs no states.
    source: int | None


@dataclass(frozen=True)
class Grouping:
    """How a shuffle orders and shrinks its pairs.

    Records are sorted by routing key (with `partition`), then key, then `value_order`'s result.
    At most one of `value_order`, `combine` and `aggregator` is set.
    """

    partition: Callable[[Any], Any] | None = None
    value_order: Callable[[Any], Any] | None = None
    combine: Callable[[Any, Any], Any] | None = None
    aggregator: Aggregator | None = None
