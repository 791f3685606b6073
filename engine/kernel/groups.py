"""The reference kernel's groups: one key's values, or an aggregator's states for them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO, ClassVar

from cartwheel.engine.kernel import fields, keys
from cartwheel.engine.kernel.grouping import Aggregator, Fold, Grouping, Member
from cartwheel.engine.kernel.records import (
    Record,
    encode_part,
    encode_states,
    read_parts,
    read_states,
)
from cartwheel.engine.kernel.value_sequence import SpilledValues, ValueSequence
from cartwheel.engine.kernel.values import encode_value, read_value, read_values
from cartwheel.model.limits import LIMITS

OpenScratch = Callable[[], BinaryIO]

_EMPTY = Record(b"", b"", 0, b"")


class Values(ValueSequence):
    # How many values this process has iterated over
    _read: ClassVar[int] = 0

    def __init__(self, data: bytes, count: int) -> None:
        self._data = data
        self._count = count
        self._starts = [0]

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        for value in read_values(self._data):
            Values._read += 1
            yield value

    def _at(self, index: int) -> Any:
        while len(self._starts) <= index:
            self._starts.append(read_value(self._data, self._starts[-1])[1])
        return read_value(self._data, self._starts[index])[0]


class Group:
    """One key's records, which are merged or moved to disk whenever they outgrow memory."""

    def __init__(self, first: Record, grouping: Grouping, open_scratch: OpenScratch) -> None:
        self.first = first
        self._grouping = grouping
        self._open_scratch = open_scratch
        self._data = bytearray()
        self._weight = 0
        self._room = LIMITS.resident_group_bytes
        self._spilled: SpilledValues | None = None
        self.size = 0
        self.extend(first)

    def key(self) -> Any:
        return self.first.decoded_key(routed=self._grouping.partition is not None)

    def extend(self, record: Record) -> None:
        self._data += record.values
        self._weight += record.weight
        self.size += record.weight
        if len(self._data) < self._room:
            return
        if aggregator := self._grouping.aggregator:
            self._data = bytearray(self.merged(aggregator).values)
            self._room = max(self._room, 2 * len(self._data))
        else:
            self._spill()

    def _spill(self) -> None:
        if self._spilled is None:
            self._spilled = SpilledValues(self._open_scratch(), Values)
        self._spilled._add_chunk(bytes(self._data), self._weight)
        self._data = bytearray()
        self._weight = 0

    def values(self) -> ValueSequence:
        if self._spilled is None:
            return Values(bytes(self._data), self._weight)
        self._spill()
        return self._spilled

    def merged(self, aggregator: Aggregator) -> Record:
        states = aggregator.merge(read_states(aggregator.fold, bytes(self._data)))
        values = encode_states(aggregator.fold, states)
        return self.first._replace(weight=self._weight, values=values)

    def result(self, aggregator: Aggregator) -> Any:
        return aggregator.finish(read_states(aggregator.fold, bytes(self._data)), self._weight)


class _TalliedGroup(Group):
    """Its records of weight 0 are tallies, one for each different value, and in order."""

    def __init__(self, first: Record, grouping: Grouping, open_scratch: OpenScratch) -> None:
        self._tallies = Group(_EMPTY, Grouping(), open_scratch)
        self.tallied = 0
        super().__init__(first, grouping, open_scratch)

    def extend(self, record: Record) -> None:
        self.size += record.weight
        if record.values:
            value = read_value(record.spelling)[0] if record.spelling else None
            times = read_value(record.values)[0]
            self._tallies.extend(_EMPTY._replace(weight=1, values=encode_value((value, times))))
            self.tallied += times

    def merged(self, aggregator: Aggregator) -> Record:
        return self.first._replace(weight=self.size)

    def result(self, aggregator: Aggregator) -> Any:
        if not self.tallied:
            return aggregator.finish_empty()
        return aggregator.finish_tallies(self._tallies.values(), self.tallied)


class _GroupOfMembers(Group):
    """An `Aggregate`'s. It deals its records out to a group for each member."""

    def __init__(self, first: Record, grouping: Grouping, open_scratch: OpenScratch) -> None:
        assert grouping.aggregator is not None
        self._members = grouping.aggregator.members
        self._groups = {
            number: _begin(_EMPTY, Grouping(aggregator=member.aggregator), open_scratch)
            for number, member in _with_own_states(self._members)
        }
        super().__init__(first, grouping, open_scratch)

    def extend(self, record: Record) -> None:
        self.size += record.weight
        if record.weight:
            for number, weight, states in read_parts(record.values):
                self._groups[number].extend(Record(b"", b"", weight, states))
        else:
            self._groups[keys.decode_key(record.key, len(self.first.key))].extend(record)

    def merged(self, aggregator: Aggregator) -> Record:
        parts = (
            encode_part(number, group.size, group.merged(self._members[number].aggregator).values)
            for number, group in self._groups.items()
            if group.size
        )
        return self.first._replace(weight=self.size, values=b"".join(parts))

    def result(self, aggregator: Aggregator) -> dict[str, Any]:
        return {member.name: self._result_of(member) for member in self._members}

    def _result_of(self, member: Member) -> Any:
        if member.source is None:
            return self.size
        group = self._groups[member.source]
        if not (group.size or member.aggregator.fold.is_tallied):
            return member.aggregator.finish_empty()
        with fields.noting_member(member.name):
            return group.result(member.aggregator)


def _with_own_states(members: Iterable[Member]) -> Iterator[tuple[int, Member]]:
    return ((number, member) for number, member in enumerate(members) if member.source == number)


def _begin(first: Record, grouping: Grouping, scratch: OpenScratch) -> Group:
    if grouping.aggregator and grouping.aggregator.fold is Fold.MEMBERS:
        return _GroupOfMembers(first, grouping, scratch)
    if grouping.aggregator and grouping.aggregator.fold.is_tallied:
        return _TalliedGroup(first, grouping, scratch)
    return Group(first, grouping, scratch)


def records_for(aggregator: Aggregator, empty: Record, value: Any) -> list[Record]:
    """Return the record of one value, and then its tallies. `empty` has its key."""
    if aggregator.fold.is_tallied:
        return [empty._replace(weight=1), _tally(aggregator, empty.key, 0, value)]
    if aggregator.fold is not Fold.MEMBERS:
        return [empty._replace(weight=1, values=_state(aggregator, value))]
    parts, tallies = [], []
    for number, member in _with_own_states(aggregator.members):
        with fields.noting_member(member.name):
            if (cell := fields.cell_in(value, member.field)) is None:
                continue
            if member.aggregator.fold.is_tallied:
                tallies.append(_tally(member.aggregator, empty.key, number, cell))
            else:
                parts.append(encode_part(number, 1, _state(member.aggregator, cell)))
    return [empty._replace(weight=1, values=b"".join(parts)), *tallies]


def _state(aggregator: Aggregator, value: Any) -> bytes:
    return encode_states(aggregator.fold, [aggregator.create(value)])


def _tally(aggregator: Aggregator, key: bytes, number: int, value: Any) -> Record:
    plain, times = aggregator.create(value)
    key += keys.encode_plain(number) + keys.encode_plain(plain)
    spelling = encode_value(plain) if aggregator.fold is Fold.QUANTILE else b""
    return Record(key, spelling, 0, encode_value(times))


def _with_tallies_added(records: Iterable[Record]) -> Iterator[Record]:
    for _, same in groupby(records, lambda record: record.key):
        first = next(same)
        whole = chain([first], same)  # noqa: B031 - only the first has been taken
        if first.weight:
            yield from whole
        else:
            times = sum(read_value(record.values)[0] for record in whole)
            yield first._replace(values=encode_value(times))


def group_of(records: Iterable[Record], grouping: Grouping, scratch: OpenScratch) -> Group:
    """Gather the sorted records of one key."""
    unread = _with_tallies_added(records) if grouping.aggregator else iter(records)
    group = _begin(next(unread), grouping, scratch)
    for record in unread:
        group.extend(record)
    return group


def shrunk(records: Iterable[Record], grouping: Grouping, scratch: OpenScratch) -> Iterator[Record]:
    """Merge an aggregator's sorted records into one for each sort key."""
    assert grouping.aggregator is not None
    by_key = groupby(_with_tallies_added(records), lambda record: (record.key, not record.weight))
    for (_, is_tally), same in by_key:
        if is_tally:
            yield from same
        else:
            yield group_of(same, grouping, scratch).merged(grouping.aggregator)
