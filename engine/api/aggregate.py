"""`Aggregate`: several built-in reducers over the fields of a key's values, in one shuffle."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.api.shuffle_spec import PYTHON_REDUCERS
from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel import fields
from cartwheel.engine.kernel.grouping import Aggregator, Fold, Member
from cartwheel.model.limits import LIMITS

# For each member, how many values it stands for, and that member's states
_State = list[tuple[int, list[Any]]]
# Members that read one field share their states if they have the same entry here.
_KINDS_OF_STATE = {Fold.SUM: "sum", Fold.MEAN: "sum", Fold.QUANTILE: "tallies"}


@dataclass(frozen=True, init=False, repr=False)
class Aggregate(Aggregator):
    """Gives a dict of several results, as in `Aggregate(orders=Count, total=("amount", Sum))`.

    Each is a reducer of one field of the values, or of the whole values. As in SQL, all pass over
    None, except `Count` with no field.
    """

    fold = Fold.MEMBERS
    usage = 'its results by name, as in Aggregate(orders=Count, revenue=("amount", Sum))'

    # Each one's name, field and reducer
    results: tuple[tuple[str, str | None, Aggregator], ...]

    def __init__(self, /, *unnamed: object, **results: Aggregator | tuple[str, Aggregator]) -> None:
        if unnamed or not results:
            raise PluginError(f"Aggregate needs {self.usage}")
        if len(results) > LIMITS.columns:
            raise PluginError(f"Aggregate may have at most {LIMITS.columns:,} results")
        checked = tuple((name, *_checked(name, given)) for name, given in results.items())
        object.__setattr__(self, "results", checked)

    @property
    def members(self) -> tuple[Member, ...]:
        members = []
        sources: dict[object, int] = {}
        for number, (name, field, reducer) in enumerate(self.results):
            source = sources.setdefault((field, _KINDS_OF_STATE.get(reducer.fold, number)), number)
            members.append(
                Member(name, field, reducer, None if _counts_all(field, reducer) else source)
            )
        return tuple(members)

    @property
    def settings(self) -> tuple[Any, ...]:
        return tuple((*result, *result[2].settings) for result in self.results)

    def create(self, value: Any) -> _State:
        state: _State = []
        for name, field, reducer in self.results:
            try:
                cell = fields.cell_in(value, field)
                is_taken = cell is not None or _counts_all(field, reducer)
                state.append((1, [reducer.create(cell)]) if is_taken else (0, []))
            except Exception as error:
                fields.note_member(error, name)
                raise
        return state

    def merge(self, states: Iterable[_State]) -> list[_State]:
        merged = zip(self.results, self._gathered(states), strict=True)
        return [
            [(count, reducer.merge(own) if own else []) for (*_, reducer), (count, own) in merged]
        ]

    def finish(self, states: Iterable[_State], count: int) -> dict[str, Any]:
        finished = {}
        for (name, _, reducer), (taken, own) in zip(
            self.results, self._gathered(states), strict=True
        ):
            with fields.noting_member(name):
                finished[name] = reducer.finish(own, taken) if taken else reducer.finish_empty()
        return finished

    def _gathered(self, states: Iterable[_State]) -> _State:
        by_member = list(zip(*states, strict=True)) or [()] * len(self.results)
        return [
            (sum(count for count, _ in parts), [state for _, own in parts for state in own])
            for parts in by_member
        ]


def _counts_all(field: str | None, reducer: Aggregator) -> bool:
    return field is None and reducer.fold is Fold.COUNT


def _checked(name: str, given: Any) -> tuple[str | None, Aggregator]:
    has_field = isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str)
    field, reducer = given if has_field else (None, given)
    if isinstance(reducer, type) and issubclass(reducer, Aggregator):
        raise PluginError(f"in Aggregate's {name}, {reducer.__name__} needs {reducer.usage}")
    if inspect.isbuiltin(reducer) and (ours := PYTHON_REDUCERS.get(reducer.__name__)):
        raise PluginError(
            f"Aggregate's {name} cannot be Python's {reducer.__name__}. Use cartwheel.{ours}"
        )
    if not isinstance(reducer, Aggregator) or isinstance(reducer, Aggregate):
        raise PluginError(
            f"Aggregate's {name} must be a field's name and a reducer, as in "
            f'{name}=("amount", Sum), or a reducer alone, not {brief(given)}. The reducers are '
            "Count, CountDistinct, Sum, Mean, Min, Max, Quantile(q) and Top(n)"
        )
    return field, reducer
