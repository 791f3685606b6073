"""Sends each worker a long list of runs once, and not with each task that reads them."""

import asyncio
import itertools
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from cartwheel.common.net import rpc
from cartwheel.model.execution.tasks import ALL_KEYS, Assignment, RunRef, Shuffle, StageTask
from cartwheel.model.limits import LIMITS
from cartwheel.proto.worker_pb2 import RunList

_STAGES_KEPT = 32


class _Encoded(NamedTuple):
    runs: tuple[RunRef, ...]
    number: int
    message: RunList


class RunListCache:
    """Encodes each stage's list once for all workers, and again only when its runs change."""

    def __init__(self, epoch: int) -> None:
        self._epoch = epoch
        self._numbers = itertools.count()
        self._by_stage: OrderedDict[tuple[str, int], _Encoded] = OrderedDict()

    def encoded(self, job: str, stage: int, runs: tuple[RunRef, ...]) -> _Encoded:
        entry = self._by_stage.pop((job, stage), None)
        # A stage's tasks share one tuple, which saves comparing its runs for each of them.
        if entry is None or (entry.runs is not runs and entry.runs != runs):
            number = next(self._numbers)
            packed = rpc.pack(Shuffle(runs, (), ALL_KEYS, number))
            entry = _Encoded(runs, number, RunList(job=job, runs=packed, epoch=self._epoch))
        self._by_stage[job, stage] = entry
        if len(self._by_stage) > _STAGES_KEPT:
            self._by_stage.popitem(last=False)
        return entry


class SentRunLists:
    """Knows which lists one worker has."""

    def __init__(self, cache: RunListCache, put: Callable[[RunList], Awaitable[object]]) -> None:
        self._cache = cache
        self._put = put
        self._sent: defaultdict[str, set[int]] = defaultdict(set)
        self._sending = asyncio.Lock()

    async def shortened(self, assignment: Assignment) -> Assignment:
        """Replace a long list of runs by its number, having sent it to the worker if need be."""
        job = assignment.attempt.job
        match assignment.task:
            case StageTask(source=Shuffle(runs) as shuffle) as task if (
                len(runs) > LIMITS.runs_per_message
            ):
                encoded = self._cache.encoded(job, assignment.attempt.stage, runs)
                async with self._sending:
                    sent = self._sent[job]
                    if encoded.number not in sent:
                        await self._put(encoded.message)
                        sent.add(encoded.number)
                short = replace(shuffle, runs=(), run_list=encoded.number)
                return replace(assignment, task=replace(task, source=short))
        return assignment

    def forget(self, job: str) -> None:
        self._sent.pop(job, None)
