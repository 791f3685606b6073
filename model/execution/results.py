"""What a task reports: its progress while it runs, and its result at the end."""

import itertools
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import field

from cartwheel.model.execution.layout import Spread
from cartwheel.model.execution.plan import Counts
from cartwheel.model.execution.portions import Rest
from cartwheel.model.execution.reuse import Provenance
from cartwheel.model.execution.tasks import RunRef
from cartwheel.model.wire import message, stored_message

LEFT_FILES_NAMED = 5

# The folder, rows, size and checksum of one of the parts that lie end to end in a task's file
PackedPart = tuple[str, int, int, int]


@stored_message("Groups")
class GroupStats:
    """What a reduce task saw. For a join: how many keys met, and a key's type on each side."""

    values: int
    hottest_key: str
    hottest_values: int
    matches: int
    key_types: tuple[str, ...]


@stored_message("Figures")
class TaskMetrics:
    """What a task measured, for the job's stats. Times are by the worker's clock."""

    started: float = 0
    ended: float = 0
    records_in: int = 0
    bytes_in: int = 0
    records_combined: int = 0
    spills: int = 0
    bytes_spilled: int = 0
    groups: GroupStats | None = None
    # Rows of a table that have nothing in them, and were passed over
    empty_rows: int = 0
    # The values that its sorted run has for a reduce. A built-in reducer's state counts for all
    # that went into it.
    values_out: int = 0
    # As in `TaskProgress`. Earlier versions did not measure these.
    working_s: float | None = None
    warm_up_s: float | None = None

    @property
    def seconds(self) -> float:
        return self.ended - self.started


@stored_message("Reject")
class Reject:
    """A bad record. It is the `number`th `unit` of its file from the byte `origin` on."""

    source: str
    unit: str
    number: int
    origin: int
    error: str
    text: str

    @property
    def place(self) -> str:
        if not self.unit:
            return self.source
        counted_from = f" from byte {self.origin:,}" if self.origin else ""
        return f"{self.source}, {self.unit} {self.number}{counted_from}"

    def as_json(self) -> dict[str, object]:
        """Return its line of the rejects file."""
        place = {self.unit: self.number} if self.unit else {}
        if self.origin:
            place["from_byte"] = self.origin
        return {"source": self.source, **place, "error": self.error, "text": self.text}


def rejects_file(rejects: Iterable[Reject]) -> bytes:
    return "".join(json.dumps(reject.as_json()) + "\n" for reject in rejects).encode()


@stored_message("Rejects")
class Rejects:
    """A task's bad records, and its last line's number, counted from the byte `last_origin`."""

    records: tuple[Reject, ...] = ()
    last_line: int = 0
    last_origin: int = 0


def common_prefix(keys: Sequence[bytes]) -> bytes:
    return os.path.commonprefix(keys) or b""  # noqa: RUF071


@stored_message("Samples")
class Samples:
    """Routing keys that each stand for an equal share of a run's bytes, without what they share."""

    prefix: bytes = b""
    endings: bytes = b""
    sizes: tuple[int, ...] = ()

    @classmethod
    def of(cls, keys: Sequence[bytes]) -> "Samples":
        prefix = common_prefix(keys)
        shared = len(prefix)
        return cls(
            prefix, b"".join(key[shared:] for key in keys), tuple(len(key) - shared for key in keys)
        )

    def keys_from(self, start: int) -> list[bytes]:
        """Return the keys without their first `start` bytes, which are within the prefix."""
        head = self.prefix[start:]
        ends = itertools.accumulate(self.sizes, initial=0)
        return [head + self.endings[begin:end] for begin, end in itertools.pairwise(ends)]


@stored_message("TaskResult")
class TaskResult:
    size: int
    checksum: int
    samples: Samples
    counters: Counts
    records_out: int
    largest_block: int
    metrics: TaskMetrics
    rows: bytes = b""
    is_staged: bool = False
    rejects: Rejects = Rejects()
    spread: Spread = Spread()
    # The first few files that its process has left in its working folder
    left_files: tuple[str, ...] = ()
    # For a part of a table, the types in its columns: see reporting/column_types.py
    column_types: bytes = b""
    # What it found of the columns of its chunks or its input, pickled. Of those that have one
    # digest, the driver needs only the first.
    findings: dict[str, bytes] = field(default_factory=dict)
    # What it has handed back, if it stopped early
    rest: Rest | None = None
    provenance: Provenance | None = None
    # The parts in its file, with `--partition-by` or `--part-rows`
    packed: tuple[PackedPart, ...] | None = None


@stored_message("Output")
class TaskOutput:
    """What a task's winning attempt left."""

    run: RunRef
    worker: str
    result: TaskResult


@message
class TaskProgress:
    """How far a running task has come. `steps` changes whenever it gets anywhere."""

    fraction: float = 0
    steps: int = 0
    # The records or values that it has dealt with, and the time since it began on them
    records: int = 0
    working_s: float = 0
    # Estimates: how many tasks could share what it has not begun, the time that it still needs,
    # and the time that such a task would take to start
    pieces: int = 0
    left_s: float = 0
    restart_s: float = 0
    # Its process is done, and its part is on the way to the output's disk or store.
    is_staging: bool = False
    # How much of `working_s` went on its first record, if its process is new to the stage
    warm_up_s: float | None = None
    # The records or values that it has begun and not finished
    in_hand: int = 0
    # The key with the most values so far, which may be the one in hand
    hottest_key: str = ""
    hottest_values: int = 0
    # The bad records that it has met since its last report
    new_rejects: tuple[Reject, ...] = ()
