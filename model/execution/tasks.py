"""What the master hands to workers, and what comes back."""

import itertools
import os
import re
from collections.abc import Sequence

from cartwheel.model.execution.layout import Layout, Spread
from cartwheel.model.execution.plan import Counts, Split
from cartwheel.model.job.environment import Interpreter, Software
from cartwheel.model.job.request import JobRequest
from cartwheel.model.wire import message

DRIVER_STAGE = -1
LEFT_FILES_NAMED = 5


@message
class AttemptId:
    """One try at one task. It also names the run or part that the try leaves.

    A job begins a new `life` under each master, who cannot know all the numbers that were used.
    """

    job: str
    stage: int
    task: int
    number: int
    life: int = 0

    @staticmethod
    def task_in(name: str) -> tuple[int, int] | None:
        """The stage and task of the attempt of that name."""
        return (
            (int(found[1]), int(found[2])) if (found := re.match(r"s(\d+)-t(\d+)-", name)) else None
        )

    def __str__(self) -> str:
        task = "driver" if self.stage == DRIVER_STAGE else f"s{self.stage}-t{self.task}"
        return f"{task}-a{self.number}" + f"-life{self.life}" * bool(self.life)


@message
class RunRef:
    """An attempt's output, and the address of the worker that holds it."""

    attempt: AttemptId
    address: str
    largest_block: int


@message
class KeyRange:
    """The encoded keys in [low, high)."""

    low: bytes
    high: bytes


# No encoded key begins with 0xFF.
ALL_KEYS = KeyRange(b"", b"\xff")


@message
class Shuffle:
    """The input of a task that follows other stages: its range of each run, in input order.

    Many runs are sent to a worker only once, as a Shuffle whose `table` later ones then name.
    """

    runs: tuple[RunRef, ...]
    runs_per_parent: tuple[int, ...]
    keys: KeyRange
    table: int | None = None


# The rows of each task of a `collect`
Answer = tuple[bytes, ...]


@message
class PlanTask:
    """`answers` end with that of the round before. A driver that ran that round gets only that."""

    request: JobRequest
    slots: int
    round: int
    answers: tuple[Answer, ...]


@message
class StageTask:
    """A part goes to the `staging` folder if the worker can reach it, and else stays there.

    `unseen` are the paths in its split that the worker must get from the job's upload. If it
    `leaves_a_trail`, it is slower, but should its process die, its worker can say on what.
    """

    program: bytes
    source: Split | Shuffle
    memory: int
    samples: int
    leaves: str
    staging: str | None
    unseen: tuple[str, ...] = ()
    skip_bad: int = 0
    timeout_s: float | None = None
    leaves_a_trail: bool = False
    # Of the whole output, if its rows have been found to need padding
    layout: Layout = 0
    closures: tuple[str, ...] = ()
    # Not if the tasks before it have brought a `collect` all that it wants
    sends_rows: bool = True


@message
class Assignment:
    epoch: int
    attempt: AttemptId
    software: Software
    task: PlanTask | StageTask


@message
class Slice:
    """Whole blocks of a run, in a local file."""

    run: RunRef
    path: str
    start: int
    end: int


@message
class LocalAssignment:
    """An assignment as a task process gets it, with all that it reads on the local disk."""

    assignment: Assignment
    slices: tuple[Slice, ...]
    output: str
    scratch: str

    @property
    def trail(self) -> str:
        return f"{self.scratch}/trail"


@message
class Groups:
    """What a reduce task saw. For a join: how many keys met, and a key's type on each side."""

    values: int
    hottest_key: str
    hottest_values: int
    matches: int
    key_types: tuple[str, ...]


@message
class Figures:
    """For the job's stats. Times are by the worker's clock."""

    started: float = 0
    ended: float = 0
    records_in: int = 0
    bytes_in: int = 0
    records_combined: int = 0
    spills: int = 0
    bytes_spilled: int = 0
    groups: Groups | None = None
    # Rows of a table that have nothing in them, and were passed over
    empty_rows: int = 0


@message
class Reject:
    """A bad record. It is the `number`th `unit` of its file from the byte `origin` on."""

    source: str
    unit: str
    number: int
    origin: int
    error: str
    text: str


@message
class Rejects:
    """With the number of the task's last line, counted from the byte `last_origin` of its file."""

    records: tuple[Reject, ...] = ()
    last_line: int = 0
    last_origin: int = 0


@message
class Samples:
    """Routing keys that each stand for an equal share of a run's bytes, without what they share."""

    prefix: bytes = b""
    endings: bytes = b""
    sizes: tuple[int, ...] = ()

    @classmethod
    def of(cls, keys: Sequence[bytes]) -> "Samples":
        shared = len(prefix := os.path.commonprefix(keys) or b"")  # noqa: RUF071
        return cls(
            prefix, b"".join(key[shared:] for key in keys), tuple(len(key) - shared for key in keys)
        )

    def keys_from(self, start: int) -> list[bytes]:
        """Each without its first `start` bytes, which are within the prefix."""
        head, ends = self.prefix[start:], itertools.accumulate(self.sizes, initial=0)
        return [head + self.endings[begin:end] for begin, end in itertools.pairwise(ends)]


@message
class TaskResult:
    size: int
    checksum: int
    samples: Samples
    counters: Counts
    records_out: int
    largest_block: int
    figures: Figures
    rows: bytes = b""
    is_staged: bool = False
    rejects: Rejects = Rejects()
    spread: Spread = Spread()
    # The first few files that its process has left in its working folder
    left_files: tuple[str, ...] = ()


@message
class Output:
    """What a task's winning attempt left."""

    run: RunRef
    worker: str
    result: TaskResult


@message
class TaskProgress:
    """`steps` changes whenever the task gets anywhere."""

    fraction: float
    steps: int = 0
    is_stuck: bool = False
    # Its process is done, and its part is on the way to the output's disk or store.
    is_staging: bool = False


@message
class BlockFetched:
    path: str


@message
class Printed:
    text: bytes


@message
class ProcessReady:
    protocol: int


@message
class WorkerInfo:
    protocol: int
    slots: int
    interpreters: tuple[Interpreter, ...]
    is_draining: bool = False
    # Those that it has runs of. Only its first heartbeat says.
    jobs: tuple[str, ...] = ()
    disk_free: int = 0
    disk_size: int = 0


@message
class ClusterInfo:
    """`problems` says why the other workers that are on offer cannot be used."""

    workers: tuple[WorkerInfo, ...]
    problems: tuple[str, ...]
    # Of a cluster that grows with its work
    potential_slots: int = 0
