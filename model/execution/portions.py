"""The part of its input that a task covers, and how it hands back the rest.

A stage begins with a task for each split, run or range of keys. One that is asked to stop early
keeps what it has done, and new tasks take the rest of that same input.
"""

from cartwheel.model.wire import message, stored_message

# For a map: the number of a file range or run in the input, and how many of its records come
# before. In a sample: how many records of all its files come before. For a reduce: an encoded
# routing key.
Position = tuple[int, int] | int | bytes


@stored_message("Sample")
class Sample:
    """The records in [start, stop) of an input of which only the first `limit` are read."""

    limit: int
    start: int
    stop: int


@stored_message("Portion")
class Portion:
    """The records or keys in [start, stop). None stands for the input's own start or end."""

    start: Position | None = None
    stop: Position | None = None

    def sections(self) -> slice:
        """Return which of a map's file ranges or runs it has records of."""
        first = self.start[0] if isinstance(self.start, tuple) else 0
        if not isinstance(self.stop, tuple):
            return slice(first, None)
        return slice(first, self.stop[0] + bool(self.stop[1]))


WHOLE = Portion()


@message
class StopEarly:
    """Asks a task to end after its current record, batch or key."""


@stored_message("Rest")
class Rest:
    """What a task has left undone. Its size is an estimate, so a piece may turn out empty."""

    # Where the task stopped, and then places that divide the rest about evenly
    starts: tuple[Position, ...]
    # Its share of the task's work, and how long it would have taken
    share: float
    seconds: float
    # The share of a record's time that it takes to read past it, as a later piece must
    passing_share: float = 0
