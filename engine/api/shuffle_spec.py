"""All that shapes one shuffle and its reduce, checked for slips that would change the answer."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from cartwheel.engine.api.reducers import BuiltinReducer, Top
from cartwheel.engine.api.user_function import UserFunction, check_callable
from cartwheel.engine.errors import PluginError
from cartwheel.engine.kernel.grouping import Fold, Grouping
from cartwheel.engine.serialization.identity import Identities

_PYTHON_REDUCERS = {"sum": "Sum", "len": "Count", "min": "Min", "max": "Max"}


@dataclass(frozen=True)
class Reduction:
    """`function` is None when the grouping's fold is the whole reduce."""

    grouping: Grouping
    function: UserFunction | None

    @property
    def signature(self) -> str:
        """The kind of grouping. It is empty for one that only groups by key."""
        grouping = self.grouping
        if grouping == Grouping():
            return ""
        functions = grouping.combine, grouping.partition, grouping.value_order, grouping.rank
        return repr((grouping.fold.name, grouping.keep, *(f is not None for f in functions)))

    def identity(self, identities: Identities) -> str:
        """Runs can be merged only if they were made under the same one."""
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
    if combine is not None:
        _check_combiner(combine.target, reduce.target, order is not None)

    routing = partition.bound() if partition else None
    if order is not None:
        return Reduction(Grouping(routing, value_order=order.bound()), reduce)
    builtin = combine.target if combine else reduce.target
    if isinstance(builtin, BuiltinReducer):
        grouping = Grouping(routing, fold=builtin.fold, keep=builtin.keep, rank=builtin.rank)
        return Reduction(grouping, None if builtin == reduce.target else reduce)
    return Reduction(Grouping(routing, combine=combine.bound() if combine else None), reduce)


def _itself(value: Any) -> Any:
    return value


def _check_reducer(role: str, target: Any) -> None:
    if target is Top:
        raise PluginError(f"{role} = Top needs a number, as in Top(10)")
    if inspect.isbuiltin(target) and (ours := _PYTHON_REDUCERS.get(target.__name__)):
        raise PluginError(
            f"{role} is called with (key, values), which Python's {target.__name__} would misread. "
            f"Use cartwheel.{ours}"
        )
    check_callable(role, target, "key", "values")


def _check_combiner(combine: Any, reduce: Any, sorts_values: bool) -> None:
    _check_reducer("Combine", combine)
    if sorts_values:
        raise PluginError(
            "Combine would merge values before SortValues has ordered them. Remove one of the two"
        )
    if isinstance(combine, type) or inspect.isgeneratorfunction(combine):
        raise PluginError("Combine must be a function that returns one value, without `yield`")
    if isinstance(combine, BuiltinReducer) and combine.fold not in (Fold.SUM, Fold.MIN, Fold.MAX):
        raise PluginError(
            f"{combine!r} cannot be Combine: its result cannot stand for the values it was made "
            f"from. Write Reduce = {combine!r}, which combines by itself"
        )
    if isinstance(reduce, BuiltinReducer) and combine != reduce:
        raise PluginError(f"{reduce!r} combines by itself, and Combine could distort it. Remove it")
