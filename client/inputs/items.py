"""What a client needs of `Items`, which belongs to the engine."""

from collections.abc import Callable
from typing import IO, NamedTuple, Protocol, runtime_checkable

from cartwheel.model.job.inputs import InputFile


@runtime_checkable
class AnyItems(Protocol):
    def _copied_by(self, copy: Callable[[Callable[[IO[bytes]], object]], InputFile]) -> InputFile:
        """Give `copy` a function that writes the items, and return the file that it has made."""


class NamedItems(NamedTuple):
    # What stands for them in messages, and in the job's record
    path: str
    items: AnyItems
