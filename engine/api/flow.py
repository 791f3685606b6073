"""`Files` and `Data`: what a `Flow` builds its job from."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from cartwheel.engine.api import joins
from cartwheel.engine.api.columns import NO_COLUMNS, Columns, columns_from
from cartwheel.engine.api.filters import filter_of
from cartwheel.engine.api.logical_plan import LogicalPlan, PlanNode, Traits
from cartwheel.engine.api.shuffle_spec import Reduction, reduction_of
from cartwheel.engine.api.user_function import UserFunction, check_callable, check_step
from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel.grouping import Aggregator, Grouping
from cartwheel.engine.readers.base import InputFormat
from cartwheel.engine.readers.items import StoredItems
from cartwheel.engine.readers.lines import Lines
from cartwheel.engine.readers.stored_pairs import StoredPairs, are_stored_pairs, as_pair
from cartwheel.engine.readers.whole_files import OwnFormat, ReadFunction
from cartwheel.model.job.inputs import InputFile


class Data:
    """A lazy list of `(key, value)` pairs. However often it is used, it is computed once."""

    def __init__(self, plan: LogicalPlan, node: PlanNode, columns: Columns = NO_COLUMNS) -> None:
        self._plan = plan
        self._node = node
        self._columns = columns
        node.handles.add(self)

    def map(self, fn: Callable[..., Any]) -> "Data":
        """Replace each pair by those that `fn(key, value)` emits."""
        check_step("map's function", fn, "key", "value", takes_batches=True)
        return self._mapped(UserFunction(fn), Traits.of(UserFunction(fn)))

    def filter(self, fn: Callable[..., Any]) -> "Data":
        """Keep the pairs for which `fn(key, value)` is true."""
        function = filter_of(fn)
        kept = self._mapped(function, Traits.of(function))
        return Data(self._plan, kept._node, self._columns)

    def reduce(
        self,
        fn: Callable[..., Any],
        *,
        combine: Callable[[Any, Any], Any] | None = None,
        partition: Callable[[Any], Any] | None = None,
        sort_values: Callable[[Any], Any] | bool = False,
    ) -> "Data":
        """Group by key and call `fn(key, values)`, in key order."""
        reduction = reduction_of(
            UserFunction(fn),
            UserFunction(combine) if combine else None,
            UserFunction(partition) if partition else None,
            sort_values if isinstance(sort_values, bool | None) else UserFunction(sort_values),
        )
        return self._reduced("reduce", reduction, Traits.of(UserFunction(fn)))

    def join(
        self,
        *others: "Data",
        how: joins.How | None = None,
        on: str | Sequence[str] | None = None,
        reduce: Callable[..., Any] | None = None,
    ) -> "Data":
        """Join as SQL does, by key or `on` fields of the values. `how` is "inner" by default.

        Or else call `reduce(key, values, other_values, ...)` for each key that any side has.
        """
        _check_data("join", others)
        if reduce is None:
            if len(others) > 1:
                raise PluginError("join takes one other Data at a time, unless it has reduce=")
            return self._joined(others[0], joins.join_of(how, on))
        if how is not None or on is not None:
            raise PluginError("join takes either reduce=, or how= and on=. Leave one out")
        if isinstance(reduce, Aggregator):
            raise PluginError(f"{reduce!r} takes one side. To reduce several as one, use union")
        sides = [f"values_{number + 1}" for number in range(1 + len(others))]
        check_step("join's reduce", reduce, "key", *sides)
        function = UserFunction(reduce)
        return self._reduced("join", Reduction(Grouping(), function), Traits.of(function), others)

    def union(self, *others: "Data") -> "Data":
        """Return these pairs, and then those of each of the others."""
        _check_data("union", others)
        parents = tuple(data._node for data in (self, *others))
        return Data(self._plan, self._plan.add(PlanNode("union", parents)), self._columns)

    def sort(self) -> "Data":
        """Return the pairs in key order. Those with equal keys keep their order."""
        wrapped = self._through(_wrapped)
        ordered = wrapped._reduced("sort", Reduction(Grouping(), UserFunction(_unwrapped)), None)
        return Data(self._plan, ordered._node, self._columns)

    def columns(self, *columns: Any) -> "Data":
        """Return the same pairs, with names for their columns in the output, or with one schema."""
        is_one = len(columns) == 1 and not isinstance(columns[0], str)
        return Data(self._plan, self._node, columns_from(columns[0] if is_one else columns))

    def collect(self, limit: int | None = None) -> list[tuple[Any, Any]]:
        """Run the stages now, and return the pairs, or the first `limit` of them."""
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise PluginError(f"collect's limit must be a number of pairs, not {brief(limit)}")
        plan, node = self._plan, self._node
        if limit is not None:
            del self  # If only this call holds it, its work has no other use, and may end early.
        return plan.collect(node, limit)

    def _mapped(
        self,
        function: UserFunction,
        traits: Traits | None = None,
        load: Callable[[], UserFunction] | None = None,
    ) -> "Data":
        node = PlanNode("map", (self._node,), self._plan.loader(function, load), traits=traits)
        return Data(self._plan, self._plan.add(node))

    def _through(self, function: Callable[..., Any]) -> "Data":
        """Map by a function of our own."""
        return self._mapped(UserFunction(function))

    def _into(self, join: joins.Join, function: UserFunction) -> "Data":
        """Map this side of a join by one of the join's own functions."""
        mapped = self._mapped(function)
        mapped._node.checks_rows = bool(join.on)
        return mapped

    def _joined(self, right: "Data", join: joins.Join) -> "Data":
        sides = [self, right]
        if join.sides_surveyed:
            join = join.with_fields(dict(self._plan.collect(_fields_of(sides, join), None)))
        first, second = (
            side._into(join, UserFunction(join.keying(n))) for n, side in enumerate(sides)
        )
        reduction = Reduction(Grouping(), UserFunction(join))
        joined = first._reduced("join", reduction, None, [second])
        joined._node.signature = join.signature
        # What can match nothing goes around the shuffle, where it would be one huge group.
        apart = [
            sides[n]._into(join, UserFunction(joins.NoneKeys(join, n))) for n in join.sides_kept
        ]
        whole = apart[0].union(*apart[1:], joined) if apart else joined
        keeps_pairs = join.only_filters and not join.on
        return Data(self._plan, whole._node, self._columns if keeps_pairs else NO_COLUMNS)

    def _reduced(
        self,
        name: str,
        reduction: Reduction,
        traits: Traits | None,
        others: Sequence["Data"] = (),
        load: Callable[[], Reduction] | None = None,
    ) -> "Data":
        parents = tuple(data._node for data in (self, *others))
        node = PlanNode(
            name, parents, self._plan.loader(reduction, load), signature=reduction.signature
        )
        node.load_grouping = self._plan.loader(Reduction(reduction.grouping, None), load)
        node.traits = traits
        node.identity = reduction.identity(self._plan.identities)
        return Data(self._plan, self._plan.add(node))

    def __iter__(self) -> NoReturn:
        raise PluginError("a Data is lazy. To get its pairs inside Flow, call collect()")

    def __bool__(self) -> NoReturn:
        raise PluginError("a Data is lazy. To see whether it has pairs, call collect(limit=1)")

    def __reduce__(self) -> NoReturn:
        raise PluginError(
            "a task's function cannot use a Data. Join the two, or collect() it first"
        )


class Files:
    """One of a flow's inputs."""

    def __init__(
        self, plan: LogicalPlan, files: tuple[InputFile, ...], items: bytes | None = None
    ) -> None:
        self._plan = plan
        self._items = items
        self._files = files

    def read(self, format: InputFormat | ReadFunction = Lines()) -> Data:  # noqa: B008 - immutable
        """Return the `(source, record)` pairs of these files.

        `format` may be your own function from an open binary file to its records.
        """
        if InputFormat in getattr(format, "__mro__", ()):
            name = getattr(format, "__name__", "")
            raise PluginError(f"the input format needs its brackets: write {name}()")
        if not callable(format) and not isinstance(format, InputFormat):
            raise PluginError(
                "the input format must be Lines(), WholeFiles(), Csv(), JsonLines(), Parquet() "
                f"or a function of an open file, not {brief(format)}"
            )
        if not isinstance(format, InputFormat):
            check_callable("an input's reader", format, "file")
            format = OwnFormat(format)
        if any(file.items is not None for file in self._files):
            if format != Lines():
                raise PluginError(
                    "the input is Items, which no input format reads. "
                    "Leave out the format, to get each position and item"
                )
            return self._read(StoredItems())._through(as_pair)
        if are_stored_pairs(self._files, format):
            return self._read(StoredPairs())._through(as_pair)
        return self._read(format)

    def _read(self, format: InputFormat) -> Data:
        node = PlanNode(
            "read", load=self._plan.loader(format), files=self._files, items=self._items
        )
        node.identity = self._plan.identities.of(format)
        if self._items is not None:
            node.identity = hashlib.sha256(self._items).hexdigest()
        return Data(self._plan, self._plan.add(node))


def _fields_of(sides: Sequence[Data], join: joins.Join) -> PlanNode:
    """Plan to find the fields of the sides that it surveys, in the order in which they first come.

    A step that still had a `Data` at the collect would be stored, by a stage of its own.
    """
    first, *others = (
        sides[side]._into(join, UserFunction(joins.NewFields, {"on": join.on, "side": side}))
        for side in join.sides_surveyed
    )
    once_each = Reduction(Grouping(), UserFunction(joins.first_of_each))
    return first.union(*others)._reduced("fields", once_each, None)._node


def _check_data(method: str, others: Sequence[object]) -> None:
    for other in others:
        if not isinstance(other, Data):
            raise PluginError(f"{method} takes Data, such as files.read(), not {brief(other)}")
    if method == "join" and not others:
        raise PluginError("join needs another Data, as in left.join(right)")


def _wrapped(key: Any, value: Any) -> list[tuple[Any, Any]]:
    """Carry the key in the value too, as a group has one key but a sort must keep 1 and 1.0."""
    return [(key, (key, value))]


def _unwrapped(key: Any, pairs: Sequence[tuple[Any, Any]]) -> Iterator[tuple[Any, Any]]:
    yield from pairs
