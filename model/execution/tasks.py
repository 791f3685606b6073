"""What the master hands to workers."""

import re

from cartwheel.model.execution.layout import Layout
from cartwheel.model.execution.plan import OutputKind, Split
from cartwheel.model.execution.portions import WHOLE, Portion
from cartwheel.model.execution.reuse import Work
from cartwheel.model.job.environment import JobEnvironment
from cartwheel.model.job.options import JobOptions
from cartwheel.model.job.request import JobRequest
from cartwheel.model.job.resources import Reservation
from cartwheel.model.wire import message, stored_message

DRIVER_STAGE = -1


@stored_message("AttemptId")
class AttemptId:
    """One try at one task. It also names the run or part that the try leaves.

    A job has a new `incarnation` under each master, which cannot know all the numbers used before.
    """

    job: str
    stage: int
    task: int
    number: int
    incarnation: int = 0

    @staticmethod
    def task_in(name: str) -> tuple[int, int] | None:
        """Return the stage and task of the attempt that a worker's file is named after."""
        found = re.match(r"s(\d+)-t(\d+)-", name)
        return (int(found[1]), int(found[2])) if found else None

    def __str__(self) -> str:
        task = "driver" if self.stage == DRIVER_STAGE else f"s{self.stage}-t{self.task}"
        suffix = f"-life{self.incarnation}" if self.incarnation else ""  # as stored files have it
        return f"{task}-a{self.number}{suffix}"


@stored_message("RunRef")
class RunRef:
    """An attempt's output, and the address of the worker that holds it."""

    attempt: AttemptId
    address: str
    largest_block: int


@stored_message("KeyRange")
class KeyRange:
    """The encoded keys in [low, high)."""

    low: bytes
    high: bytes


# No encoded key begins with 0xFF.
ALL_KEYS = KeyRange(b"", b"\xff")


@message
class Shuffle:
    """The input of a task that follows other stages: its range of each run, in input order.

    Many runs are sent to a worker only once, as a Shuffle whose `run_list` later ones then name.
    """

    runs: tuple[RunRef, ...]
    runs_per_parent: tuple[int, ...]
    keys: KeyRange
    run_list: int | None = None


# The rows of each task of a `collect`. After a round of chunks, the findings of each stage instead.
CollectResult = tuple[bytes, ...]


@message
class PlanTask:
    """Asks a driver to plan a round.

    `collect_results` end with that of the round before. A driver that ran it gets only that one.
    """

    request: JobRequest
    slots: int
    round: int
    collect_results: tuple[CollectResult, ...]


@message
class StageTask:
    """Asks for one task of a stage to be run.

    A part goes to the `staging` folder if the worker can reach it, and else stays on the worker.
    `not_visible` are the paths in its split that the worker must get from the job's upload. If it
    `uses_crash_marker`, it is slower, but should its process die, its worker can say on what.
    """

    program: bytes
    source: Split | Shuffle
    samples: int
    output_kind: OutputKind
    staging: str | None
    not_visible: tuple[str, ...] = ()
    uses_crash_marker: bool = False
    # The whole output's layout, if its rows have been found to need padding
    layout: Layout = 0
    closures: tuple[str, ...] = ()
    # For a `collect` with a limit: it ends with the record or key that brings it this many pairs
    quota: int | None = None
    options: JobOptions = JobOptions()
    # The part of its split or run that it maps. A reduce's is in its range of keys.
    portion: Portion = WHOLE
    # What its output is kept as, if its job reuses work
    work: Work | None = None
    # A reduce reports a key with this many values before it begins on it.
    hot_values: int | None = None


@message
class Assignment:
    epoch: int
    attempt: AttemptId
    environment: JobEnvironment
    task: PlanTask | StageTask
    reservation: Reservation = Reservation()


@message
class KeptOrder:
    """Asks a worker for the kept work of these attempts, which then take no slot and no process."""

    epoch: int
    environment: JobEnvironment
    # Without their programs and inputs
    tasks: tuple[tuple[AttemptId, StageTask], ...]
