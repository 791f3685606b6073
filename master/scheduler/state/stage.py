"""The state of a job's stages, and of their tasks."""

import itertools
from bisect import bisect_right
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from cartwheel.master.scheduler.state.attempts import RunningAttempt
from cartwheel.model import wire
from cartwheel.model.execution.layout import Layout
from cartwheel.model.execution.plan import FileRange, Split, Stage
from cartwheel.model.execution.portions import WHOLE, Portion, Position, Rest
from cartwheel.model.execution.results import TaskOutput
from cartwheel.model.execution.reuse import KeptAnswer, key_of
from cartwheel.model.execution.tasks import (
    ALL_KEYS,
    DRIVER_STAGE,
    AttemptId,
    KeyRange,
    RunRef,
    Shuffle,
)
from cartwheel.model.job.inputs import InputFile

_STORY_LENGTH = 12


class Phase(StrEnum):
    """A task is DONE while its output is there. When that is lost or freed, it is IDLE again."""

    IDLE = "idle"
    RUNNING = "running"
    DONE = "done"


_NEXT_PHASES = {
    Phase.IDLE: {Phase.RUNNING, Phase.DONE},  # an output that was thought lost may turn up
    Phase.RUNNING: {Phase.IDLE, Phase.DONE},
    Phase.DONE: {Phase.IDLE},
}


@dataclass(eq=False, slots=True)
class Task:
    stage: "StageState"
    # Its name within the stage. Only its `place` says where it stands among the others.
    index: int
    # Which of the stage's splits, runs or ranges of keys it reads, and what part of that
    source: int
    portion: Portion = WHOLE
    was_divided: bool = False
    # About how much of the stage's work it is
    share: float = 1
    phase: Phase = Phase.IDLE
    # Its running attempts: two while it has a backup
    live: tuple[AttemptId, ...] = ()
    # Its latest attempt but for backups, even if that has failed or been stopped, until it is done
    latest: RunningAttempt | None = None
    attempts: int = 0
    # How many of those began before its stage was planned anew
    earlier_attempts: int = 0
    backups: int = 0
    crashes: int = 0
    losses: int = 0
    # How many workers it has run on for nearly all of their time, until they had to leave
    outlasted: int = 0
    failed_on: tuple[str, ...] = ()
    # Where its process died. If it then succeeds elsewhere, those workers were at fault.
    died_on: tuple[str, ...] = ()
    # Kept after it is lost or freed: its counters still count, and a redo is compared with it.
    output: TaskOutput | None = None
    # Whether that output was made from a run that has been replaced by a different one
    is_stale: bool = False
    # Its latest moves, with their causes, for debugging
    story: tuple[str, ...] = ()

    def __str__(self) -> str:
        is_driver = self.stage.number == DRIVER_STAGE
        return "the driver" if is_driver else f"{self.stage.spec.name} task {self.index}"

    @property
    def place(self) -> tuple[int | Position, ...]:
        """Sorts a job's tasks in the order of their outputs."""
        start = self.portion.start
        return self.stage.number, self.source, *(() if start is None else (start,))

    @property
    def is_durable(self) -> bool:
        """Whether its output outlives the worker that wrote it."""
        is_staged = self.output is not None and self.output.result.is_staged
        return is_staged or self.stage.spec.output_kind == "rows"

    @property
    def input_note(self) -> str:
        """What a map task reads, in brackets, to follow its name in a message."""
        if not (ranges := self._file_ranges()):
            return ""
        first = ranges[0]
        if len(ranges) > 1:
            return f" (the files from {first.file.source} to {ranges[-1].file.source})"
        return f" (bytes {first.start:,} to {first.end:,} of {first.file.source})"

    def files(self) -> Iterator[InputFile]:
        return (file_range.file for file_range in self._file_ranges())

    def _file_ranges(self) -> tuple[FileRange, ...]:
        splits = self.stage.spec.splits
        return splits[self.source].file_ranges[self.portion.sections()] if splits else ()

    def move(self, to: Phase, cause: str) -> None:
        """Change the task's phase, which nothing else does."""
        self.story = (*self.story[1 - _STORY_LENGTH :], f"{self.phase} -> {to}: {cause}")
        if to not in _NEXT_PHASES[self.phase]:
            raise AssertionError(f"illegal move of {self}: {self.story}")
        del self.stage.in_phase[self.phase][self.index]
        self.stage.in_phase[to][self.index] = self
        self.stage.moved[self.stage] = None
        if Phase.DONE in (self.phase, to):
            self.stage.forget_runs()
            sign = 1 if to is Phase.DONE else -1
            self.stage.done.add(self, sign)
            if self.output is not None and not self.is_durable:
                self.stage.held_by[self.output.worker] += sign
        if to is Phase.DONE:
            self.latest = None
        if to is Phase.IDLE:
            self.stage.local_tasks.clear()
        self.phase = to


@dataclass
class Totals:
    """Sums over a stage's finished tasks, kept up to date so that progress is cheap to tell."""

    share: float = 0
    records: int = 0
    values: int = 0
    seconds: float = 0

    def add(self, task: Task, sign: int) -> None:
        self.share += sign * task.share
        if task.output is not None:
            metrics = task.output.result.metrics
            self.records += sign * metrics.records_in
            self.values += sign * (metrics.groups.values if metrics.groups else 0)
            self.seconds += sign * metrics.seconds


@dataclass(eq=False)
class StageState:
    number: int
    spec: Stage
    parents: list["StageState"] = field(default_factory=list)
    # Shared by a job's stages: those where a task has moved since its demand was last read
    moved: dict["StageState", None] = field(default_factory=dict)
    children: list["StageState"] = field(default_factory=list)
    # In the order of their outputs, and by index
    tasks: list[Task] = field(default_factory=list)
    indexed: list[Task] = field(default_factory=list)
    # Picked once. Cuts that moved between two attempts would lose some rows and repeat others.
    ranges: tuple[KeyRange, ...] = ()
    in_phase: dict[Phase, OrderedDict[int, Task]] = field(
        default_factory=lambda: {phase: OrderedDict() for phase in Phase}
    )
    # For workers that do not see some inputs: the idle tasks that need none of those, last first
    local_tasks: dict[frozenset[str], list[Task]] = field(default_factory=dict)
    # How many of its outputs would be lost with each worker
    held_by: Counter[str] = field(default_factory=Counter)
    # What its rows are padded to, once some of its output's parts have been found to need that
    layout: Layout = 0
    done: Totals = field(default_factory=Totals)
    # The longest that an attempt has stood still and then gone on, under this master
    longest_pause_s: float = 0
    # With `--reuse`: whether the workers have been asked for its kept work, and their answers
    is_looked_up: bool = False
    kept_work: dict[str, KeptAnswer] | None = None
    why_run: str = ""
    # The workers that have each task's kept work, until it is asked for
    kept_on: dict[Task, list[str]] = field(default_factory=dict)
    _input_ids: tuple[str, ...] | None = None
    _runs: tuple[RunRef, ...] | None = None
    _values_in: int | None = None
    # One tuple for all its tasks, or time and memory would grow with maps times reducers
    _inputs: tuple[RunRef, ...] | None = None

    @property
    def is_complete(self) -> bool:
        return bool(self.tasks) and len(self.in_phase[Phase.DONE]) == len(self.tasks)

    @property
    def values_in(self) -> int:
        """How many values it has to reduce. This is 0 if it is no reduce, or that is unknown."""
        if self.spec.input_kind != "ranges":
            return 0
        if self._values_in is None:
            results = [output.result for parent in self.parents for output in parent.outputs()]
            counts = [result.metrics.values_out for result in results if result.records_out]
            self._values_in = sum(counts) if all(counts) else 0  # earlier versions did not count
        return self._values_in

    def add_tasks(
        self, count: int, attempts: int = 0, portions: Sequence[tuple[int, Portion]] = ()
    ) -> None:
        """Add a task for each split, run or range, or else for each of these portions of them."""
        inputs = portions or [(source, WHOLE) for source in range(count)]
        self.tasks = [
            Task(self, index, *input, share=1 / count, attempts=attempts, earlier_attempts=attempts)
            for index, input in enumerate(inputs)
        ]
        self.indexed = list(self.tasks)
        self.in_phase[Phase.IDLE].update(enumerate(self.tasks))

    def divide(self, task: Task, rest: Rest, attempts: int) -> None:
        """End the task's portion where it stopped, and add tasks for the rest, first in line."""
        portions = itertools.starmap(Portion, itertools.pairwise([*rest.starts, task.portion.stop]))
        share = task.share * rest.share / len(rest.starts)
        pieces = [
            Task(
                self,
                n,
                task.source,
                portion,
                share=share,
                attempts=attempts,
                earlier_attempts=attempts,
            )
            for n, portion in enumerate(portions, len(self.indexed))
        ]
        task.portion = Portion(task.portion.start, rest.starts[0])
        task.was_divided = True
        task.share *= 1 - rest.share
        after = bisect_right(self.tasks, task.place, key=lambda other: other.place)
        self.tasks[after:after] = pieces
        self.indexed += pieces
        for piece in reversed(pieces):
            self.in_phase[Phase.IDLE][piece.index] = piece
            self.in_phase[Phase.IDLE].move_to_end(piece.index, last=False)
        self.local_tasks.clear()

    def outputs(self) -> list[TaskOutput]:
        return [task.output for task in self.tasks if task.output is not None]

    def findings(self) -> bytes:
        """Return what its tasks found of columns, in their order and without repeats."""
        distinct: dict[str, bytes] = {}
        for output in self.outputs():
            for digest, finding in output.result.findings.items():
                distinct.setdefault(digest, finding)
        return wire.encode(list(distinct.values()))

    def runs(self) -> tuple[RunRef, ...]:
        if self._runs is None:
            self._runs = tuple(output.run for output in self.outputs())
        return self._runs

    def source_of(self, task: Task) -> Split | Shuffle:
        index = task.source
        if self.spec.input_kind == "splits":
            return self.spec.splits[index]
        if self.spec.input_kind == "runs":
            return Shuffle((self.parents[0].runs()[index],), (1,), ALL_KEYS)
        if self._inputs is None:
            self._inputs = tuple(run for parent in self.parents for run in parent.runs())
        if self.spec.input_kind == "spans":
            first, end = (n * len(self._inputs) // len(self.tasks) for n in (index, index + 1))
            return Shuffle(self._inputs[first:end], (end - first,), ALL_KEYS)
        keys = ALL_KEYS if self.spec.input_kind == "all" else self.ranges[index]
        start, stop = task.portion.start, task.portion.stop
        keys = KeyRange(
            start if isinstance(start, bytes) else keys.low,
            stop if isinstance(stop, bytes) else keys.high,
        )
        return Shuffle(self._inputs, tuple(len(parent.tasks) for parent in self.parents), keys)

    def input_ids(self) -> tuple[str, ...]:
        """Return the id of each run that its tasks read apart, or one id for all of them.

        An id is empty for an output that has no provenance.
        """
        if self._input_ids is None:
            found = [[o.result.provenance for o in parent.outputs()] for parent in self.parents]
            ids = [[one.id if one else "" for one in own] for own in found]
            if self.spec.input_kind == "runs":
                self._input_ids = tuple(ids[0])
            else:
                self._input_ids = (key_of(ids) if all(map(all, ids)) else "",)
        return self._input_ids

    def forget_runs(self) -> None:
        self._runs = None
        for child in self.children:
            child._inputs = child._input_ids = child._values_in = None

    def descendants(self) -> list["StageState"]:
        found: dict[StageState, None] = {}
        pending = list(self.children)
        while pending:
            if (stage := pending.pop()) not in found:
                found[stage] = None
                pending += stage.children
        return list(found)
