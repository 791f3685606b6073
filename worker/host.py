"""What it takes to run one attempt of a task, on a worker, on `inline` or in `cartwheel replay`.

This module does not use asyncio. A worker awaits its hosts on its event loop, while `inline` has
none, since the user's code runs on the caller's thread and may start a loop of its own.
"""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

from cartwheel.common.storage import object_store
from cartwheel.common.storage.input_access import check_unchanged, read_block
from cartwheel.common.storage.retries import Requester
from cartwheel.model.execution.failures import Crash, Outcome, TaskFailureError
from cartwheel.model.execution.plan import FileRange, Split
from cartwheel.model.execution.rates import RateKeeper, TurnsGiven, TurnsWanted
from cartwheel.model.execution.results import TaskProgress, TaskResult
from cartwheel.model.execution.task_protocol import LocalAssignment, Printed, Slice
from cartwheel.model.execution.tasks import Assignment, Shuffle, StageTask
from cartwheel.model.job.inputs import UPLOAD, Block, InBlocks, InputFile, files_at_urls, locate
from cartwheel.model.redaction import Secrets
from cartwheel.worker.shuffle.store import ShuffleStore

T = TypeVar("T")
Runner = Callable[[LocalAssignment], Awaitable[Outcome]]


@dataclass
class TaskHost(ABC):
    """Prepares one attempt's folders and inputs, answers its requests, and cleans up after it.

    A subclass says where the task's code runs. The other methods that it may override assume
    that every run is in `store`, that nothing was uploaded, and that it is fine to block.
    """

    assignment: Assignment
    store: ShuffleStore
    scratch_parent: Path
    rates: RateKeeper = field(default_factory=RateKeeper, kw_only=True)
    # Set by the process that runs the task, for as long as it does
    stop_early: Callable[[], None] | None = field(default=None, init=False)
    _urls_read: set[str] = field(default_factory=set, init=False)
    # Attempts that run one at a time can share that folder, which saves much of a tiny task's time.
    has_own_scratch: ClassVar[bool] = True

    async def run(self) -> Outcome:
        """Run the attempt. Its output stays in the store only if something will read it."""
        attempt = self.assignment.attempt
        output = self.store.path_of(attempt.job, str(attempt))
        own_scratch = None
        if self.has_own_scratch:
            own_scratch = self.scratch_parent / f"{attempt.job}-{attempt}"
        process = os.getpid()
        is_kept = False
        try:
            self.store.make_folder(attempt.job)
            if own_scratch:
                own_scratch.mkdir()
            outcome = await self.execute(output, own_scratch or self.scratch_parent)
            if isinstance(outcome, TaskResult) and self._task and self._task.output_kind != "rows":
                if self._task.staging is not None:
                    is_staged = await self.stage(output, self._task.staging)
                    outcome = replace(outcome, is_staged=is_staged)
                is_kept = True
            return outcome
        except TaskFailureError as error:
            secrets = Secrets(self.assignment.environment.env.values())
            return replace(error.failure, message=secrets.hide(error.failure.message))
        except OSError as error:
            return Crash(f"its worker could not run it: {error}")
        finally:
            if os.getpid() == process:  # and not a child that the user's code forked
                await self._clean_up(own_scratch, None if is_kept else output)

    async def read_block(self, block: Block) -> bytes:
        if block.holder == UPLOAD:
            return await self.read_upload(block)
        self._urls_read.add(block.holder)
        file = self._at_urls[block.holder]
        with Requester() as requester:
            return await self.call_network(requester.call, read_block, file, block.number)

    def expected_blocks(self) -> list[Block]:
        """Return the blocks that the task will ask for, if it reads its split from end to end."""
        not_visible = set(self._task.not_visible if self._task else ())
        blocks = []
        for file_range in self._file_ranges:
            file = file_range.file
            location = locate(file, not_visible)
            if isinstance(location, InBlocks) and file.size:
                # The first range of an earlier job's part is read to the end, for its checksum.
                is_checked = file_range.start == 0 and file.checksum is not None
                end = file.size if is_checked else file_range.end
                blocks += location.blocks(file_range.start, end)
        return list(dict.fromkeys(blocks))

    @abstractmethod
    def runner(self) -> AbstractAsyncContextManager[Runner]:
        """Provide what runs the task. It is entered first, so it can start during the fetches."""

    async def gather(self, shuffle: Shuffle, scratch: Path) -> tuple[Slice, ...]:
        """Return the task's slice of each run, as local files."""
        slices = self.store.slices_of(self.assignment.attempt.job, shuffle)
        return tuple(slices[run] for run in shuffle.runs)

    async def read_upload(self, block: Block) -> bytes:
        raise NotImplementedError

    async def take_turns(self, wanted: TurnsWanted) -> TurnsGiven:
        return self.rates.give(wanted)

    async def stage(self, part: Path, place: str) -> bool:
        """Put the part in the output's staging folder, and return whether it is there."""
        return False

    async def report(self, update: TaskProgress | Printed) -> None:
        return

    async def call_disk(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function that must finish, even if the attempt is cancelled."""
        return function(*arguments)

    async def call_network(self, function: Callable[..., T], *arguments: object) -> T:
        """Call a function that may take long, and that a cancelled attempt need not wait for."""
        return function(*arguments)

    async def execute(self, output: Path, scratch: Path) -> Outcome:
        """Have the task's output made, at `output`."""
        async with self.runner() as run:
            slices: tuple[Slice, ...] = ()
            if self._task and isinstance(self._task.source, Shuffle):
                slices = await self.gather(self._task.source, scratch)
            outcome = await run(LocalAssignment(self.assignment, slices, str(output), str(scratch)))
        # A changed input explains whatever else went wrong, so it replaces the outcome.
        # A task that ends early may never reach most of its files.
        at_urls = self._at_urls.items()
        if used := [file for url, file in at_urls if url in self._urls_read or not file.size]:
            await self.call_network(object_store.each, check_unchanged, used)
        return outcome

    async def _clean_up(self, scratch: Path | None, unwanted_output: Path | None) -> None:
        """Most tasks leave nothing, and finding that out is far cheaper than a turn in a thread."""
        with suppress(OSError):
            if scratch is not None:
                scratch.rmdir()
            if unwanted_output is None or not unwanted_output.exists():
                return
        await self.call_disk(_remove, scratch, unwanted_output)

    @property
    def _task(self) -> StageTask | None:
        """The task, or None for a driver, which has no inputs and leaves no output."""
        return self.assignment.task if isinstance(self.assignment.task, StageTask) else None

    @property
    def _file_ranges(self) -> tuple[FileRange, ...]:
        if self._task is None or not isinstance(self._task.source, Split):
            return ()
        return self._task.source.file_ranges[self._task.portion.sections()]

    @cached_property
    def _at_urls(self) -> dict[str, InputFile]:
        return files_at_urls(file_range.file for file_range in self._file_ranges)


def _remove(scratch: Path | None, unwanted_output: Path | None) -> None:
    if scratch is not None:
        shutil.rmtree(scratch, ignore_errors=True)
    if unwanted_output is not None:
        with suppress(OSError):
            unwanted_output.unlink()
