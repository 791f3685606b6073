"""The maps and the reduce that make up a join with `how` and `on`. `Data.join` links them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from cartwheel.engine.errors import PluginError, brief
from cartwheel.engine.kernel import fields
from cartwheel.engine.kernel.keys import plain_key

How = Literal["inner", "left", "outer", "semi", "anti"]
Pair = tuple[Any, Any]

LEFT, RIGHT = 0, 1
_SIDES_KEPT = {"left": (LEFT,), "outer": (LEFT, RIGHT), "anti": (LEFT,)}
_READER = "join's on"
_FIELDS_NAMED = 10


@dataclass(frozen=True)
class Join:
    """Reduces the two sides' values for one key."""

    how: How
    # Empty to join by the pairs' keys
    on: tuple[str, ...]
    # All the fields that each side's rows have, if it is among `sides_surveyed`
    fields: tuple[tuple[Any, ...], tuple[Any, ...]] = ((), ())

    @property
    def signature(self) -> str:
        """What a resume must keep, since it decides what the stages before the join emit."""
        return repr((self.how, self.on))

    @property
    def only_filters(self) -> bool:
        return self.how in ("semi", "anti")

    @property
    def sides_surveyed(self) -> tuple[int, ...]:
        """The sides whose fields must be known first, to pad rows and to refuse a shared field."""
        if not self.on or self.only_filters:
            return ()
        return (LEFT, RIGHT) if self.how == "outer" else (RIGHT,)

    @property
    def sides_kept(self) -> tuple[int, ...]:
        """The sides whose unmatched values it gives."""
        return _SIDES_KEPT.get(self.how, ())

    def with_fields(self, found: dict[int, tuple[Any, ...]]) -> "Join":
        return replace(self, fields=(found.get(LEFT, ()), found.get(RIGHT, ())))

    def keying(self, side: int) -> "Keying":
        if side == RIGHT:
            return Keying(self.on, "nothing" if self.only_filters else "value")
        # A group has one key, but the left pairs must keep their own, such as 1 and 1.0.
        if self.only_filters and not self.on:
            return Keying(self.on, "pair")
        return Keying(self.on, "value", tuple(f for f in self.fields[RIGHT] if f not in self.on))

    def __call__(self, key: Any, lefts: Sequence[Any], rights: Sequence[Any]) -> Iterator[Pair]:
        if self.only_filters:
            if bool(rights) == (self.how == "semi"):
                yield from (((), row) for row in lefts) if self.on else lefts
        elif not (lefts and rights):
            side = LEFT if lefts else RIGHT
            if side in self.sides_kept:
                for value in lefts or rights:
                    yield self.unmatched(side, key, value)
        elif self.on:
            for left, right in _product(lefts, rights):
                for name in self.on:  # the left's is kept, of 1 and 1.0
                    del right[name]
                left.update(right)
                yield (), left
        else:
            for both in _product(lefts, rights):
                yield key, both

    def unmatched(self, side: int, key: Any, value: Any) -> Pair:
        if self.only_filters:
            return () if self.on else key, value
        if not self.on:
            return key, (value, None) if side == LEFT else (None, value)
        blank = dict.fromkeys(self.fields[1 - side])
        return (), (value | blank | value) if side == LEFT else (blank | value)


def join_of(how: Any, on: Any) -> Join:
    if how is not None and how not in get_args(How):
        choices = ", ".join(map(repr, get_args(How)))
        advice = ". For a right join, swap the sides" if how == "right" else ""
        raise PluginError(f"join's how must be one of {choices}, not {brief(how)}{advice}")
    names = [on] if isinstance(on, str) else on
    is_valid = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    if on is not None and not (is_valid and names):
        raise PluginError(f"join's on must be a field's name, or a list of them, not {brief(on)}")
    return Join(how or "inner", tuple(dict.fromkeys(names or ())))


@dataclass(frozen=True)
class Keying:
    """Sends the shuffle what the join needs of each pair that could match."""

    on: tuple[str, ...]
    sends: Literal["value", "pair", "nothing"]
    # The other side's fields. It is no set, whose pickle would differ from process to process.
    taken: tuple[Any, ...] = ()

    def __call__(self, key: Any, value: Any) -> list[Pair] | None:
        if self.on:
            key, value = _keyed(self.on, value)
            if not value.keys().isdisjoint(self.taken):
                raise _on_both_sides([name for name in self.taken if name in value])
        if _holds_none(key):
            return None
        if self.sends == "value":
            return [(key, value)]
        return [(key, (key, value) if self.sends == "pair" else None)]


@dataclass(frozen=True)
class NoneKeys:
    """Gives the join's results for the pairs of one side that `Keying` leaves out."""

    join: Join
    side: int

    def __call__(self, key: Any, value: Any) -> list[Pair] | None:
        if self.join.on:
            key, value = _keyed(self.join.on, value)
        return [self.join.unmatched(self.side, key, value)] if _holds_none(key) else None


class NewFields:
    """Emits the name of each field when the task first meets it."""

    def __init__(self, *, on: tuple[str, ...], side: int) -> None:
        self._on = on
        self._side = side
        self._met: set[Any] = set()

    def __call__(self, key: Any, value: Any) -> list[Pair] | None:
        _, row = _keyed(self._on, value)  # so that a row that `--skip-bad` drops adds no field
        if self._met.issuperset(row):
            return None
        new = [(self._side, name) for name in row if name not in self._met]
        self._met.update(row)
        return new


def first_of_each(side: int, names: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(names))


def _keyed(on: tuple[str, ...], value: Any) -> tuple[Any, dict[Any, Any]]:
    row = fields.as_dict(value, _READER)
    try:
        key = row[on[0]] if len(on) == 1 else tuple([row[name] for name in on])
    except KeyError as error:
        raise fields.lacks(row, error.args[0], _READER) from None
    return plain_key(key), row


def _on_both_sides(shared: list[Any]) -> PluginError:
    names = ", ".join(map(brief, shared[:_FIELDS_NAMED])) + ", ..." * (len(shared) > _FIELDS_NAMED)
    return PluginError(
        f"both sides of the join have the field{'s' * (len(shared) > 1)} {names}. "
        "Rename or drop one side's in a map, or join on that too"
    )


def _holds_none(plain: Any) -> bool:
    return plain is None or (isinstance(plain, tuple) and any(map(_holds_none, plain)))


def _product(lefts: Sequence[Any], rights: Sequence[Any]) -> Iterator[Pair]:
    """Read both values afresh for each pair, since a later map may change them."""
    if len(rights) == 1:
        return ((left, right) for left in lefts for right in rights)
    return ((lefts[at], right) for at in range(len(lefts)) for right in rights)
