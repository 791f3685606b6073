"""Specifies one shuffle and its reduce, and refuses slips that would change the result."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from cartwheel.engine.api.user_function import (
    UserFunction,
    check_callable,
    check_is_no_step,
    check_step,
)
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.grouping import Aggregator, Grouping
from cartwheel.engine.serialization.identity import Identities

PYTHON_REDUCERS = {"sum": "Sum", "len": "Count", "min": "Min", "max": "Max"}


@dataclass(frozen=True)
class Reduction:
    """A grouping, and the function that reduces each group, unless an aggregator does."""

    grouping: Grouping
    function: UserFunction | None

    @property
    def signature(self) -> str:
        """The kind of grouping, which a resume must keep. It is empty for grouping by key alone."""
        how = self.grouping
        if how == Grouping():
            return ""
        settings = how.aggregator.settings if how.aggregator else ()
        # A function may be edited, so it counts here only by being there.
        kinds = [callable(s) or s for s in (how.combine, how.partition, how.value_order)]
        return repr((how.aggregator, *kinds, *settings))

    def identity(self, identities: Identities) -> str:
        """Return a digest that must be equal for runs to be merged."""
        orders = identities.of(replace(self.grouping, combine=None))
        return orders + identities.of(self.grouping.combine, by_values=True)


def reduction_of(
    reduce: UserFunction,
    combine: UserFunction | None,
    partition: UserFunction | None,
    sort_values: UserFunction | bool | None,
) -> Reduction:
    if sort_values is True:
        sort_values = UserFunction(_itself)
    order = sort_values or None
    _check_reducer("Reduce", reduce.target)
    if partition is not None:
        check_callable("Partition", partition.target, "key")
    if order is not None:
        check_callable("SortValues", order.target, "value")
        _check_takes_order(reduce.target)
    if combine is not None:
        _check_combiner(combine.target, reduce.target, order is not None)

    routing = partition.bound() if partition else None
    if order is not None:
        return Reduction(Grouping(routing, value_order=order.bound()), reduce)
    builtin = combine.target if combine else reduce.target
    if isinstance(builtin, Aggregator):
        grouping = Grouping(routing, aggregator=builtin)
        return Reduction(grouping, None if builtin == reduce.target else reduce)
    return Reduction(Grouping(routing, combine=combine.bound() if combine else None), reduce)


def _itself(value: Any) -> Any:
    return value


def _check_reducer(role: str, target: Any) -> None:
    if isinstance(target, type) and issubclass(target, Aggregator):
        raise PluginError(f"{role} = {target.__name__} needs {target.usage}")
    if inspect.isbuiltin(target) and (ours := PYTHON_REDUCERS.get(target.__name__)):
        raise PluginError(
            f"{role} is called with (key, values), which Python's {target.__name__} would misread. "
            f"Use cartwheel.{ours}"
        )
    check_step(role, target, "key", "values")


def _check_takes_order(reduce: Any) -> None:
    """After SortValues it would be called directly, and hold a whole group in memory."""
    if isinstance(reduce, Aggregator):
        for each in (reduce, *(member.aggregator for member in reduce.members)):
            if each.fold.is_tallied:
                raise PluginError(f"{each!r} sorts the values by itself. Remove SortValues")


def _check_combiner(combine: Any, reduce: Any, sorts_values: bool) -> None:
    _check_reducer("Combine", combine)
    check_is_no_step("Combine", combine)
    if sorts_values:
        raise PluginError(
            "Combine would merge values before SortValues has ordered them. Remove one of the two"
        )
    if isinstance(combine, type) or inspect.isgeneratorfunction(combine):
        raise PluginError("Combine must be a function that returns one value, without `yield`")
    if isinstance(combine, Aggregator) and not combine.can_be_combine:
        raise PluginError(
            f"{combine!r} cannot be Combine: its result cannot stand for the values it was made "
            f"from. Write Reduce = {combine!r}, which combines by itself"
        )
    if isinstance(reduce, Aggregator) and combine != reduce:
        raise PluginError(f"{reduce!r} combines by itself, and Combine could distort it. Remove it")
