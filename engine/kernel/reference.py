"""The kernel in plain Python: short, slow, and the specification of the native one."""

import heapq
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby, repeat
from types import GeneratorType
from typing import Any
from zlib import crc32 as crc32

from cartwheel.engine.errors import note_key
from cartwheel.engine.kernel import checks, keys
from cartwheel.engine.kernel.csv_rows import CsvParser as CsvParser
from cartwheel.engine.kernel.from_arrow import arrow_rows as arrow_rows
from cartwheel.engine.kernel.from_arrow import arrow_values as arrow_values
from cartwheel.engine.kernel.grouping import BLOCK_BYTES, Grouping
from cartwheel.engine.kernel.groups import Group, OpenScratch, group_of, records_for, shrunk
from cartwheel.engine.kernel.groups import Values as Values
from cartwheel.engine.kernel.json_values import JsonParser as JsonParser
from cartwheel.engine.kernel.keys import encode_key as encode_key
from cartwheel.engine.kernel.records import Record, read_records, spelling_of
from cartwheel.engine.kernel.records import joined_blocks as joined_blocks
from cartwheel.engine.kernel.records import read_pairs as read_pairs
from cartwheel.engine.kernel.records import routing_key_at as routing_key_at
from cartwheel.engine.kernel.rows import RowSink as RowSink
from cartwheel.engine.kernel.rows import columns_of as columns_of
from cartwheel.engine.kernel.rows import unlike_earlier as unlike_earlier
from cartwheel.engine.kernel.sinks import Mapper as Mapper
from cartwheel.engine.kernel.sinks import Sink as Sink
from cartwheel.engine.kernel.text_rows import TextWriter as TextWriter
from cartwheel.engine.kernel.text_rows import csv_lines as csv_lines
from cartwheel.engine.kernel.text_rows import json_lines as json_lines
from cartwheel.engine.kernel.values import encode_value as encode_value
from cartwheel.model.limits import LIMITS

Write = Callable[[bytes], object]

_PAIR_OVERHEAD_BYTES = 200


def split_lines(text: str) -> list[str]:
    return text.split("\n")


def split_after_ends(text: str) -> list[str]:
    """Split text into lines with their ends. The last item is what follows the last end."""
    lines = io.StringIO(text, newline="").readlines()
    return lines if text and text[-1] not in "\r\n" else [*lines, ""]


class BlockWriter(Sink):
    """Packs records into blocks, in the order given."""

    def __init__(self, write_block: Write) -> None:
        self._write_block = write_block
        self._block = bytearray()
        self.records = 0

    def _accept(self, key: Any, value: Any) -> None:
        row = encode_value(value, is_row=True)
        self._put(Record(keys.encode_plain(key), spelling_of(key), 1, row))

    def _put(self, record: Record) -> None:
        if len(record.key) + len(record.values) > LIMITS.encoded_pair_bytes:
            raise checks.pair_too_large()
        self.records += 1
        self._block += record.encoded()
        if len(self._block) >= BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._block:
            self._write_block(bytes(self._block))
            self._block.clear()


def _routing_key(key: bytes) -> bytes:
    return key[: keys.key_end(key)]


def _group_name(key: bytes, grouping: Grouping) -> bytes:
    """Return a record's key without its value's order."""
    end = 0 if grouping.partition is None else keys.key_end(key)
    return key[: keys.key_end(key, end)]


@dataclass
class Grouper(Sink):
    """Gathers pairs by key. When they fill `memory` it calls `on_full`, which must drain it."""

    _grouping: Grouping
    _memory: int
    _on_full: Callable[[], None]
    _open_scratch: OpenScratch
    _records: list[Record] = field(default_factory=list)
    _used = 0

    def _accept(self, key: Any, value: Any) -> None:
        how = self._grouping
        route = b"" if how.partition is None else encode_key(how.partition(key))
        empty = Record(route + keys.encode_plain(key), spelling_of(key), 0, b"")
        if how.aggregator:
            records = records_for(how.aggregator, empty, value)
        elif how.value_order is None:
            records = [empty._replace(weight=1, values=encode_value(value))]
        else:
            # An empty record sorts ahead of the values and keeps the key's first spelling.
            order = encode_key(how.value_order(value))
            records = [empty, Record(empty.key + order, b"", 1, encode_value(value))]
        self._records += records
        self._used += sum(len(r.key) + len(r.values) + _PAIR_OVERHEAD_BYTES for r in records)
        if self._used >= self._memory:
            self._on_full()

    def drain(self, writer: BlockWriter) -> None:
        """Write all that was gathered, sorted and shrunk, and start afresh."""
        how = self._grouping
        records: Iterable[Record] = sorted(self._records, key=lambda record: record.key)
        self._records = []
        self._used = 0
        if how.aggregator:
            records = shrunk(records, how, self._open_scratch)
        elif how.combine is not None:
            by_key = groupby(records, lambda record: record.key)
            groups = (group_of(same, how, self._open_scratch) for _, same in by_key)
            records = (_combined(group, how.combine) for group in groups)
        for record in records:
            writer._put(record)


def _combined(group: Group, combine: Callable[[Any, Any], Any]) -> Record:
    values = group.values()
    if len(values) == 1:
        return group.first
    try:
        combined = combine(group.key(), values)
        if combined is None:
            checks.check_combined_to_none(values)
        return group.first._replace(weight=1, values=encode_value(combined))
    except BaseException as error:
        note_key(error, group.key())
        raise


class Merger:
    """Merges the records in [low, high) of sorted runs. Of equal keys, earlier runs go first."""

    def __init__(
        self,
        runs: list[Iterator[bytes]],
        low: bytes,
        high: bytes,
        grouping: Grouping,
        scratch: OpenScratch,
    ) -> None:
        def in_range(blocks: Iterator[bytes]) -> Iterator[Record]:
            records = (record for block in blocks for record, _ in read_records(block))
            return (record for record in records if low <= record.key < high)

        numbered = (zip(in_range(run), repeat(number)) for number, run in enumerate(runs))
        self._numbered = heapq.merge(*numbered, key=lambda entry: entry[0].key)
        self._grouping = grouping
        self._open_scratch = scratch
        # The next record with its run's number, and the key of the one before it
        self._least: tuple[Record, int] | None = None
        self._latest_key = b""
        # Another thread may set this, to pause `reduce` or `join` after the current group.
        self.is_stopping = False
        self.keys = self.values = self.latest_values = self.hottest_values = 0
        self.hottest_key: Any = None
        # Called before a key is reduced, if it has more values than any before it
        self.on_hottest: Callable[[], None] | None = None
        self._read_before_latest = 0

    @property
    def has_more(self) -> bool:
        return self._least is not None

    @property
    def latest_read(self) -> int:
        """How many values have been iterated over since the latest key was begun."""
        return Values._read - self._read_before_latest

    def is_between_routes(self) -> bool:
        """Return whether the next record has another routing key than the last."""
        assert self._least is not None
        return _routing_key(self._latest_key) != _routing_key(self._least[0].key)

    def survey(self, most: int) -> tuple[int, list[bytes]]:
        """Count the values that are left, and list the first routing key and evenly spaced ones."""
        values, stride = 0, 1
        samples: list[bytes] = []
        routes = groupby(self._records(), lambda record: _routing_key(record.key))
        for number, (route, records) in enumerate(routes):
            if number % stride == 0 and len(samples) == most:
                samples = samples[::2]
                stride *= 2
            if number % stride == 0:
                samples.append(route)
            values += sum(record.weight for record in records)
        return values, samples

    def _entries(self, is_wanted: Callable[[bytes], bool]) -> Iterator[tuple[Record, int]]:
        """Take records with their runs' numbers, for as long as their keys are wanted."""
        self._least = self._least or next(self._numbered, None)
        while (entry := self._least) and is_wanted(entry[0].key):
            self._latest_key = entry[0].key
            self._least = next(self._numbered, None)
            yield entry

    def _records(self) -> Iterator[Record]:
        return (record for record, _ in self._entries(lambda key: True))

    def _members_of_each_group(self) -> Iterator[Iterator[tuple[Record, int]]]:
        self._least = self._least or next(self._numbered, None)
        while self._least:
            name = _group_name(self._least[0].key, self._grouping)
            yield self._entries(lambda key: _group_name(key, self._grouping) == name)  # noqa: B023
            if self.is_stopping:
                return

    def copy_to(self, writer: BlockWriter) -> None:
        records: Iterable[Record] = self._records()
        if self._grouping.aggregator:
            records = shrunk(records, self._grouping, self._open_scratch)
        for record in records:
            writer._put(record)

    def reduce(self, function: Callable[..., Any] | None, sink: Sink) -> None:
        """Reduce each group. After an aggregator, `function` gets its result as the one value."""
        aggregator = self._grouping.aggregator
        for members in self._members_of_each_group():
            group = group_of((record for record, _ in members), self._grouping, self._open_scratch)
            key = self._count_group(group.key(), group.size)
            try:
                if function is None:
                    assert aggregator is not None
                    sink.add(key, group.result(aggregator))
                elif aggregator:
                    result = Values(encode_value(group.result(aggregator)), 1)
                    _emit(key, function(key, result), sink)
                else:
                    _emit(key, function(key, group.values()), sink)
            except BaseException as error:
                note_key(error, key)
                raise

    def join(
        self, function: Callable[..., Any], runs_per_side: list[int], sink: Sink
    ) -> tuple[int, list[list[Any]]]:
        """Join the sides. Return how many keys were on several, and each one's first key if any."""
        side_of = [side for side, count in enumerate(runs_per_side) for _ in range(count)]
        matches = 0
        first_keys: list[list[Any]] = [[] for _ in runs_per_side]
        for members in self._members_of_each_group():
            groups: list[Group] = []
            for record, run in members:
                empty = record._replace(weight=0, values=b"")
                groups = groups or [
                    Group(empty, self._grouping, self._open_scratch) for _ in first_keys
                ]
                groups[side_of[run]].extend(record)
            key = self._count_group(groups[0].key(), sum(group.size for group in groups))
            matches += sum(bool(group.size) for group in groups) > 1
            for group, first in zip(groups, first_keys, strict=True):
                if group.size and not first:
                    first.append(key)
            try:
                _emit(key, function(key, *(group.values() for group in groups)), sink)
            except BaseException as error:
                note_key(error, key)
                raise
        return matches, first_keys

    def _count_group(self, key: Any, values: int) -> Any:
        self.keys += 1
        self.values += values
        self.latest_values = values
        self._read_before_latest = Values._read
        if values > self.hottest_values:
            self.hottest_key = key
            self.hottest_values = values
            if self.on_hottest is not None:
                self.on_hottest()
        return key


def _emit(key: Any, result: Any, sink: Sink) -> None:
    if isinstance(result, GeneratorType):
        sink.add_pairs(result)
    elif result is not None:
        sink.add(key, result)
