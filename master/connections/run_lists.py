"""Sends each worker a long list of runs once, and not with each task that reads them."""

import asyncio
import itertools
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from cartwheel.common.net import rpc
from cartwheel.model.execution.tasks import ALL_KEYS, Assignment, RunRef, Shuffle, StageTask
from cartwheel.model.limits import LIMITS
from cartwheel.proto.worker_pb2 import RunList

_TABLES_KEPT = 32


class RunTables:
    """The scheduler hands out the very same tuple for as long as a stage's input is the same."""

    def __init__(self, epoch: int) -> None:
        self._epoch = epoch
        self._numbers = itertools.count()
        self._encoded: OrderedDict[int, tuple[tuple[RunRef, ...], int, RunList]] = OrderedDict()

    def table_of(self, runs: tuple[RunRef, ...]) -> tuple[int, RunList]:
        if id(runs) not in self._encoded:
            sealed = rpc.pack(Shuffle(runs, (), ALL_KEYS, number := next(self._numbers)))
            table = RunList(job=runs[0].attempt.job, runs=sealed, epoch=self._epoch)
            self._encoded[id(runs)] = runs, number, table
            if len(self._encoded) > _TABLES_KEPT:
                self._encoded.popitem(last=False)
        self._encoded.move_to_end(id(runs))
        return self._encoded[id(runs)][1:]


class SentTables:
    """Those that one worker has."""

    def __init__(self, tables: RunTables, put: Callable[[RunList], Awaitable[object]]) -> None:
        self._tables, self._put = tables, put
        self._sent: dict[str, set[int]] = {}
        self._turn = asyncio.Lock()

    async def shortened(self, assignment: Assignment) -> Assignment:
        match task := assignment.task:
            case StageTask(source=Shuffle(runs) as shuffle) if len(runs) > LIMITS.runs_per_message:
                number, table = self._tables.table_of(runs)
                async with self._turn:
                    if number not in (sent := self._sent.setdefault(table.job, set())):
                        await self._put(table)
                        sent.add(number)
                short = replace(shuffle, runs=(), run_list=number)
                return replace(assignment, task=replace(task, source=short))
        return assignment

    def forget(self, job: str) -> None:
        self._sent.pop(job, None)
