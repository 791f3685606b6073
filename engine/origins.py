"""Follows which record a task's functions are working for, while a step holds several at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from cartwheel.engine.counters import Counting, new_counts
from cartwheel.model.execution.plan import Counts
from cartwheel.model.execution.results import Reject


@dataclass(slots=True, eq=False)
class Origin:
    """An input record, a key or a batch, for as long as anything is being made from it."""

    # Such as "urls.txt, line 7". Empty for a pair or a key, which is its own description.
    place: Callable[[], str] = str
    # Makes its line of the rejects file, from an error. Without this it cannot be set aside.
    reject: Callable[[str], Reject] | None = None
    # Why it cannot, for the error
    objection: str = ""
    # A batch that fails can be tried again in parts.
    can_be_narrowed: bool = False
    # So is one that has gone past the last pair that a `collect` wants.
    has_surplus: bool = False
    on_done: Callable[[], None] | None = None
    # How many calls and steps are still working for it
    holds: int = 0
    error: str | None = None
    counts: Counts = field(default_factory=new_counts)


class Judge(Protocol):
    """Decides what becomes of a record that has failed, and of what it has emitted."""

    @property
    def room(self) -> int:
        """How many more records may be set aside."""

    def excuses(self, origin: Origin, error: Exception) -> bool: ...

    def settle(self, origin: Origin) -> None: ...


class Trail:
    def __init__(self) -> None:
        self.current: Origin | None = None
        self.judge: Judge | None = None
        # Whether a step may finish with a record after the next one has been read
        self.has_delays = False
        # Says what the task waits for, in case its process dies
        self.mark: Callable[[str], None] | None = None
        # The calls that have failed and wait for their turn, and whether each may be excused
        self.failed_calls: dict[object, bool] = {}
        # Finishes the records in flight, if those may bring a `collect` all that it wants
        self.finish_earlier: Callable[[], None] | None = None
        self._has_failed = False

    @property
    def is_doomed(self) -> bool:
        """Whether the task looks sure to fail, so that more calls would be wasted."""
        excusable = list(self.failed_calls.values())
        return not all(excusable) or len(excusable) > (self.judge.room if self.judge else 0)

    def run(self, origin: Origin, action: Callable[..., object], *arguments: Any) -> None:
        """Call `action` on behalf of `origin`, unless that has been found to be bad."""
        outer, self.current = self.current, origin
        origin.holds += 1
        try:
            if self.judge is None:
                action(*arguments)
            elif origin.error is None:
                with Counting(origin.counts):
                    action(*arguments)
        except Exception as error:
            self.catch_up(error)
            # An earlier record's failure passes through the calls that were made for later ones.
            if self._has_failed or not (self.judge and self.judge.excuses(origin, error)):
                self._has_failed = True
                raise
        finally:
            self.current = outer
        self.release(origin)

    def catch_up(self, error: Exception | None = None) -> None:
        """Call this before a record fails or is set aside, since the task may end before it."""
        if self.finish_earlier is None or self._has_failed:
            return
        try:
            self.finish_earlier()
        except Exception as earlier:
            if earlier.__context__ is error:
                object.__setattr__(earlier, "__suppress_context__", True)  # it may be frozen
            raise

    def release(self, origin: Origin) -> None:
        origin.holds -= 1
        if origin.holds:
            return
        try:
            if self.judge is not None:
                self.judge.settle(origin)
            if origin.on_done is not None:
                origin.on_done()
        except Exception:
            self._has_failed = True
            raise

    def fail(self) -> None:
        """Note that the exception which is about to be raised must end the task."""
        self._has_failed = True
