"""The reference kernel's loops that call the user's Map and pass on what it emits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cartwheel.engine.kernel import checks, keys


class Sink:
    """Takes pairs, and counts them in `added`."""

    added = 0
    # Another thread may set this, to end `add_records` or `add_stored` after the current one.
    is_stopping = False

    def _accept(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def add(self, key: Any, value: Any) -> None:
        self._accept(keys.plain_key(key), value)
        self.added += 1

    def add_pairs(self, returned: Any) -> None:
        def pairs() -> Iterator[Any]:
            last = yield from checks.pairs_in(returned)
            if last is not None:
                raise checks.generator_returned(last)

        for pair in () if returned is None else pairs():
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise checks.not_a_pair(pair)
            self.add(*pair)

    def add_records(self, source: str, records: Iterator[Any]) -> None:
        for record in records:
            self.add(source, record)
            if self.is_stopping:
                break

    def add_stored(self, pairs: Iterator[tuple[Any, Any]]) -> None:
        for key, value in pairs:
            self.add(key, value)
            if self.is_stopping:
                break


@dataclass
class Mapper(Sink):
    _function: Callable[[Any, Any], Any]
    _sink: Sink

    def _accept(self, key: Any, value: Any) -> None:
        self._sink.add_pairs(self._function(key, value))
