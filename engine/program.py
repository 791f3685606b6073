"""A stage's program: the planner writes it, and each task of the stage runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cartwheel.engine.api.shuffle_spec import Reduction
from cartwheel.engine.api.user_function import UserFunction
from cartwheel.engine.readers.base import InputFormat
from cartwheel.engine.readers.lines import Lines
from cartwheel.engine.writers.base import WriterOptions


@dataclass(frozen=True)
class Program:
    """What each task of a stage does.

    It takes `pairs`, or reads its split in `format`, or its runs, or reduces by `incoming`, where
    `sides` says which side each parent stage is. It passes the pairs through `maps`. Then it groups
    them for `outgoing`, or writes them.
    """

    pairs: bytes | None = None
    incoming: Callable[[], Reduction] | None = None
    sides: tuple[int, ...] = ()
    maps: tuple[Callable[[], UserFunction], ...] = ()
    outgoing: Callable[[], Reduction] | None = None
    encoding: str = "utf-8"
    format: Callable[[], InputFormat] = Lines
    writing: WriterOptions = field(default_factory=WriterOptions)
    # Whether the output's columns may take the types of the input's
    reports_input_types: bool = False
    # The input of a flow's own `Items`
    items: bytes | None = None
    # If its maps would have been in the stage that reads, but for what they reserve or for a join
    # that reads their input twice: what `--skip-bad` calls that input
    follows_reading: str = ""
