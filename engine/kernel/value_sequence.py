"""The `values` that Reduce and Combine are given.

They stay encoded and are decoded on each read. So a group behaves the same whether it is in
memory or on disk, even if the reader changes the objects that it gets.
"""

import itertools
import operator
import os
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

from cartwheel.engine.errors import brief


class ValueSequence(Sequence[Any]):
    """A read-only sequence. Subclasses define `__len__`, `__iter__` and `_at`."""

    __slots__ = ()

    def _at(self, index: int) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        try:
            chosen = range(len(self))[index]
        except IndexError:
            raise IndexError("values index out of range") from None
        return [self._at(at) for at in chosen] if isinstance(chosen, range) else self._at(chosen)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | ValueSequence):
            return NotImplemented
        return len(self) == len(other) and all(map(operator.eq, self, other))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return repr(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)

    def __getattr__(self, name: str) -> Any:
        message = f"values has no attribute {brief(name)}"
        if hasattr(list, name):
            message += ". It is read-only: use sorted(values) or list(values)"
        raise AttributeError(message)


class SpilledValues(ValueSequence):
    """A group too large for memory, as chunks in a file that lasts as long as this object."""

    __slots__ = ("__weakref__", "_file", "_firsts", "_last_read", "_offsets", "_unpack")

    def __init__(self, file: BinaryIO, unpack: Callable[[bytes, int], ValueSequence]) -> None:
        weakref.finalize(self, file.close)
        self._file = file
        self._unpack = unpack
        self._offsets = [0]
        self._firsts = [0]
        self._last_read: tuple[int, ValueSequence] | None = None

    def _add_chunk(self, data: bytes, count: int) -> None:
        self._file.write(data)
        self._file.flush()
        self._offsets.append(self._offsets[-1] + len(data))
        self._firsts.append(self._firsts[-1] + count)

    def _chunk(self, number: int) -> ValueSequence:
        start, end = self._offsets[number : number + 2]
        data = os.pread(self._file.fileno(), end - start, start)
        return self._unpack(data, self._firsts[number + 1] - self._firsts[number])

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(map(self._chunk, range(len(self._offsets) - 1)))

    def _at(self, index: int) -> Any:
        number = bisect_right(self._firsts, index) - 1
        if self._last_read is None or self._last_read[0] != number:
            self._last_read = number, self._chunk(number)
        return self._last_read[1]._at(index - self._firsts[number])
