"""Notes what a task is working on, in a file that its host can read if the process dies."""

import mmap
from collections.abc import Callable
from typing import Any

from cartwheel.engine.errors import brief

_SIZE = 8192


class CrashMarker:
    def __init__(self, path: str, has_unfinished: Callable[[], bool]) -> None:
        self._has_unfinished = has_unfinished
        with open(path, "w+b") as file:
            file.write(bytes(_SIZE))
            file.flush()
            self._view = mmap.mmap(file.fileno(), _SIZE)

    def mark(self, place: str) -> None:
        if self._has_unfinished():
            place += ", or at an earlier record that was in a batch or a call"
        self.mark_exactly(place)

    def mark_exactly(self, place: str) -> None:
        text = place.encode(errors="backslashreplace")[: _SIZE - 1] + b"\0"
        self._view[: len(text)] = text

    def marking_keys(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def marked(key: Any, *values: Any) -> Any:
            self.mark(f"at key {brief(key)}")
            return function(key, *values)

        return marked
