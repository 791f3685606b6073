"""The real scheduler and cut picker, with a thousand pretend workers whose tasks end at once."""

import multiprocessing
import resource
import sys
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.engine.kernel.keys import encode_key
from cartwheel.engine.shuffle.run_file import sample_points
from cartwheel.master.scheduler import commands, events
from cartwheel.master.scheduler.commit import answer_without_store
from cartwheel.master.scheduler.core import Scheduler
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.commit import CommitResult
from cartwheel.model.execution.failures import Outcome
from cartwheel.model.execution.membership import WorkerInfo
from cartwheel.model.execution.plan import FileRange, Plan, Split, Stage, Target
from cartwheel.model.execution.results import Samples, TaskMetrics, TaskResult
from cartwheel.model.execution.tasks import Assignment, KeyRange, PlanTask
from cartwheel.model.job.environment import ANY_PLATFORM, Interpreter, JobEnvironment, PluginModule
from cartwheel.model.job.inputs import InputFile, InputVisibility, LocalFiles
from cartwheel.model.job.options import JobOptions
from cartwheel.model.job.outputs import Destination
from cartwheel.model.job.request import JobRequest, Origin
from cartwheel.model.limits import MiB, Policy

WORKERS = 1000
SLOTS = 8
MAPS = 100_000
REDUCERS = 10_000
LEAST_PER_SECOND = 5000
MOST_MB = 2000
MOST_IMBALANCE = 1.3
SHAPES = ("Zipf", "sorted", "long prefix")

_KEYS = 5_000_000
_RECORDS_PER_MAP = 1_000_000


class Measured(NamedTuple):
    per_second: float
    peak_mb: float
    imbalance: float


class _Keys:
    """The numbers below _KEYS, each with a known share of the bytes."""

    def __init__(self, shape: str, maps: int) -> None:
        self._shape = shape
        self._maps = maps
        self._chance = np.random.default_rng(0)
        self._prefix = "https://example.invalid/" + "folder/" * 140 if "prefix" in shape else ""
        ranks = self._chance.permutation(_KEYS) + 1
        weights = 1 / ranks if shape == "Zipf" else np.ones(_KEYS)
        self._up_to = np.cumsum(weights / weights.sum())

    def samples(self, task: int, count: int) -> Samples:
        """Return a map's samples. It has only some records, so they stray from the whole's."""
        points = np.array(sample_points(count, task))
        points += self._chance.normal(0, np.sqrt(points * (1 - points) / _RECORDS_PER_MAP))
        if self._shape == "sorted":
            points = (task + points) / self._maps
        numbers = np.sort(np.searchsorted(self._up_to, points).clip(0, _KEYS - 1))
        return Samples.of([self._key(number) for number in numbers.tolist()])

    def imbalance(self, ranges: list[KeyRange]) -> float:
        """Return the size of the largest range of several keys, against the mean of all."""
        ends = np.array([bisect_left(range(_KEYS), r.high, key=self._key) for r in ranges])
        shares = np.diff(self._up_to[ends - 1], prepend=0)
        return float(shares[np.diff(ends, prepend=0) > 1].max() * len(ranges))

    def _key(self, number: int) -> bytes:
        return encode_key(f"{self._prefix}{number:07}")


def _job(reducers: int) -> Job:
    environment = JobEnvironment(
        PluginModule("", (), ""), (), {ANY_PLATFORM: ()}, {}, "3.11", "", "3.11", {}
    )
    request = JobRequest(
        inputs={},
        local_files=LocalFiles("", (), (), ()),
        params={},
        destination=Destination("out", True, False, "staging"),
        format="tsv",
        compression=None,
        options=JobOptions(reducers=reducers),
        is_detached=False,
        id="job",
        name="job",
        environment=environment,
        purpose="run",
        side_files={},
        origin=Origin("", None, {}),
    )
    return Job(request)


def _outcome(assignment: Assignment, maps: int, keys: _Keys) -> Outcome:
    if isinstance(task := assignment.task, PlanTask):
        files = (InputFile(f"{n}", f"s3://bucket/{n}", 128 * MiB, "1") for n in range(maps))
        splits = tuple(Split((FileRange(file, 0, file.size),)) for file in files)
        stages = Stage("map", b"", splits), Stage("reduce", b"", (), (0,), "ranges", "parts")
        return Plan(0, stages, (Target("", (1,)),), True, (), {}, True)
    is_map = assignment.attempt.stage == 0
    samples = keys.samples(assignment.attempt.task, task.samples) if is_map else Samples()
    return TaskResult(128 * MiB, 0, samples, {}, 1, 0, TaskMetrics(0, 1), is_staged=not is_map)


def _joining(workers: int) -> Iterator[events.Event]:
    info = WorkerInfo(1, SLOTS, (Interpreter("3.11.0", "linux"),))
    return (events.WorkerJoined(f"w{n}", f"w{n}:1", info) for n in range(workers))


def _simulate(shape: str, divisor: int) -> Measured:
    """Run one job, with a tick every thousand events, and time only the scheduler."""
    maps = MAPS // divisor
    job = _job(REDUCERS // divisor)
    keys = _Keys(shape, maps)
    scheduler = Scheduler(1, Policy(), interpreter_for)
    pending: deque[events.Event | Assignment] = deque(_joining(WORKERS // divisor))
    pending.append(events.JobSubmitted(job))
    pending.append(events.ClientJoined(job.id, 0, is_owner=True, takes_output=True))
    seconds = 0.0
    handled = 0
    status = None
    while pending:
        event = pending.popleft()
        if isinstance(event, Assignment):
            event = events.AttemptEnded(event.attempt, _outcome(event, maps, keys))
        handled += 1
        if handled % 1000 == 0:
            pending.appendleft(events.Tick(handled / 1e5))
        started = time.perf_counter()
        asked = scheduler.handle(event)
        seconds += time.perf_counter() - started
        for command in asked:
            match command:
                case commands.CheckInputs(name, worker):
                    pending.append(events.InputsChecked(name, worker, InputVisibility(())))
                case commands.StartAttempt(_, assignment):
                    pending.append(assignment)
                case commands.SendCommitRequest(name):
                    imbalance = keys.imbalance(list(job.stages[1].ranges or ()))
                    pending.append(CommitResult(name, None))
                case commands.Archive(_, ended):
                    status = ended.report.status
                case _ if answer := answer_without_store(command):
                    pending.append(answer)
    if status != "succeeded":
        raise AssertionError(f"the simulated job ended as {status}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mb = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return Measured((MAPS + REDUCERS) / divisor / seconds, peak_mb, imbalance)


def measure() -> list[str]:
    """Print a table, and return the targets that were missed."""
    print("| Keys | Workers | Maps | Reducers | Completions a second | Memory | Largest range |")
    print("|---" * 7 + "|")
    missed = []
    for shape, divisor in [(SHAPES[0], 10), *((shape, 1) for shape in SHAPES)]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            rate, peak_mb, imbalance = fresh.submit(_simulate, shape, divisor).result()
        sizes = " | ".join(f"{count // divisor:,}" for count in (WORKERS, MAPS, REDUCERS))
        print(f"| {shape} | {sizes} | {rate:,.0f} | {peak_mb:,.0f} MB | {imbalance:.2f}x |")
        if rate < LEAST_PER_SECOND:
            missed.append(f"{shape}: under {LEAST_PER_SECOND} a second")
        if peak_mb > MOST_MB:
            missed.append(f"{shape}: over {MOST_MB} MB")
        if imbalance > MOST_IMBALANCE:
            missed.append(f"{shape}: a range over {MOST_IMBALANCE}x")
    return missed
