"""Keeps pairs as they were when emitted, until it is known whether they count."""

import pickle
import sys
import tempfile
from contextlib import suppress
from typing import IO, Any, NamedTuple

from cartwheel.engine.kernel import Sink
from cartwheel.engine.serialization import pickler
from cartwheel.model.limits import MiB

_IMMUTABLE = {type(None), bool, int, float, str, bytes}
_RESIDENT_BYTES = 1 * MiB


class _Pickled(NamedTuple):
    data: bytes


def frozen(value: Any) -> Any:
    """Capture a value, since whoever emitted it may go on to change it."""
    if type(value) in _IMMUTABLE:
        return value
    with suppress(Exception):
        return _Pickled(pickle.dumps(value))
    return _Pickled(pickler.pickled(value))


def size_of(held: Any) -> int:
    return sys.getsizeof(held.data if type(held) is _Pickled else held)


def thawed(held: Any) -> Any:
    """Return a fresh copy of what `frozen` captured."""
    return pickle.loads(held.data) if type(held) is _Pickled else held


class HeldPairs:
    """Any number of pairs, in order. Those that outgrow memory wait in a file in `scratch`."""

    def __init__(self, scratch: str) -> None:
        self.size = 0
        self._scratch = scratch
        self._pairs: list[tuple[Any, Any]] = []
        self._spilled_size = self._spills = 0
        self._file: IO[bytes] | None = None

    def add(self, key: Any, value: Any) -> None:
        held = frozen(value)
        self._pairs.append((key, held))
        self.size += sys.getsizeof(key) + size_of(held)
        if self.size - self._spilled_size > _RESIDENT_BYTES:
            self._file = self._file or tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
            pickler.Pickler(self._file).dump(self._pairs)
            self._pairs = []
            self._spilled_size = self.size
            self._spills += 1

    def pass_on(self, sink: Sink) -> None:
        if self._file is not None:
            self._file.seek(0)
            for _ in range(self._spills):
                for key, held in pickle.load(self._file):
                    sink.add(key, thawed(held))
        for key, held in self._pairs:
            sink.add(key, thawed(held))

    def clear(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None
        self._pairs = []
        self.size = self._spilled_size = self._spills = 0
