"""What the shell holds for a job: its journal, log and output, and the clients that follow it."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from cartwheel.common.commit import committer_for
from cartwheel.master.persistence.history_recorder import HistoryRecorder
from cartwheel.master.persistence.job_log import JobLog
from cartwheel.master.persistence.journal import Journal
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.commit import CommitRequest
from cartwheel.model.execution.rates import RateKeeper
from cartwheel.model.reporting.report import Report


@dataclass(eq=False, repr=False)
class JobHandle:
    """The master's resources for one job. A dry run has no journal and no output."""

    job: Job
    submitted: float
    journal: Journal | None
    log: JobLog
    history: HistoryRecorder

    def __post_init__(self) -> None:
        self.id = self.job.id
        self.request = self.job.request
        destination = self.request.destination if self.request.purpose == "run" else None
        self.output = committer_for(self.id, destination, self.request.suffix)
        self.rates = RateKeeper()
        # The workers that have something of the job's, to be released when it ends
        self.workers: set[str] = set()
        # For each client that follows it: the requests that have yet to be sent
        self.followers: dict[int, deque[CommitRequest]] = {}
        # What its clients are told once it has ended, with any trouble in storing that
        self.report: Report | None = None
        self.staging_is_proof = False
        self.has_report = asyncio.Event()
        self._changed = asyncio.Event()

    def reaches_staging(self) -> bool:
        """Return whether this master could commit the output itself. This blocks."""
        return self.output is not None and self.output.staging.is_reachable()

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changes_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._changed.wait()
        return False
