"""A job's ties to the world: its journal, its output, its log, and the clients that follow it."""

import asyncio
from contextlib import suppress

from cartwheel.common.commit import committer_for
from cartwheel.master.persistence.job_history import Timeline
from cartwheel.master.persistence.job_log import JobLog
from cartwheel.master.persistence.journal import Journal
from cartwheel.master.scheduler.state.job import Job
from cartwheel.model.execution.commit import CommitRequest
from cartwheel.model.journal import Ended
from cartwheel.model.reporting.report import Report


class JobHandle:
    """A job that is only checked has no journal."""

    def __init__(
        self, job: Job, at: float, journal: Journal | None, log: JobLog, timeline: Timeline
    ) -> None:
        self.job, self.id, self.submitted = job, job.id, at
        self.journal, self.log, self.timeline = journal, log, timeline
        self.request = request = job.request
        destination = request.destination if request.purpose == "run" else None
        self.publication = committer_for(self.id, destination, request.suffix)
        self.workers: set[str] = set()
        self.followers = self.owners = 0
        # It waits here for a client, if this master cannot publish it.
        self.delivery: CommitRequest | None = None
        # Publishing cannot be called back, so from then on the job's fate is the publisher's.
        self.is_publishing = False
        # What its client has said of publishing it: in doubt, it took the delivery and went silent.
        self.is_published = self.is_in_doubt = False
        self.cancellation: str | None = None
        # How it has ended, and that as its clients are told, with any trouble in storing it
        self.ended: Ended | None = None
        self.report: Report | None = None
        # Whether the next master would know how it has ended, and whether all of it is stored
        self.is_decided = self.is_put_away = False
        self._changed = asyncio.Event()

    def can_commit(self) -> bool:
        return self.publication is not None and self.publication.staging.is_reachable()

    def announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def changes_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self._changed.wait()
        return False
