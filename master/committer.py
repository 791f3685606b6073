"""Does the I/O that scheduler/commit.py asks for, and answers each command with an event."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import assert_never

import structlog

from cartwheel.common.asyncio_tools import in_this_thread
from cartwheel.common.storage.object_store import reason
from cartwheel.master.connections.pool import ConnectionPool
from cartwheel.master.job_handle import JobHandle
from cartwheel.master.persistence.job_store import JobStore
from cartwheel.master.scheduler import commands, events
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, CommitResult, Part
from cartwheel.model.execution.failures import TaskFailure
from cartwheel.model.limits import Policy
from cartwheel.model.reporting.report import Report

log = structlog.get_logger()


@dataclass(eq=False, repr=False)
class Committer:
    _job_store: JobStore
    _jobs: dict[str, JobHandle]
    _connections: ConnectionPool
    _dispatch: Callable[[events.Event], None]
    _policy: Policy
    _acknowledgements: dict[str, asyncio.Future[bool]] = field(default_factory=dict)
    jobs_ended: Counter[str] = field(default_factory=Counter)

    async def take_result(self, result: CommitResult) -> bool:
        """Pass on a client's result. For a success, wait, and return whether that is stored."""
        if not result.has_succeeded:
            self._dispatch(result)
            return False
        if result.job not in self._acknowledgements:
            self._acknowledgements[result.job] = asyncio.Future()
            self._dispatch(result)
        return await asyncio.shield(self._acknowledgements[result.job])

    async def execute(self, command: commands.CommitCommand) -> None:
        """Carry out the command. Raises Superseded if its fence finds a later master."""
        match command:
            case commands.SyncJournal(job, patience_s):
                error = await self._job_store.try_to_sync(self._jobs[job], patience_s)
                reaches_staging = await asyncio.to_thread(self._jobs[job].reaches_staging)
                self._dispatch(events.JournalSynced(job, error, reaches_staging))
            case commands.CommitOutput(job, request):
                failure = await self._commit(self._jobs[job], request)
                self._dispatch(events.CommitEnded(job, failure))
            case commands.SendCommitRequest(job, client, request):
                with suppress(KeyError):  # the client has left, and the scheduler knows it
                    self._jobs[job].followers[client].append(request)
                    self._jobs[job].notify()
            case commands.RecordEnd(job, ended, patience_s):
                self._dispatch(await self._job_store.record_end(self._jobs[job], ended, patience_s))
            case commands.AbortCommit(job):
                was_committed = await asyncio.to_thread(self._abort, self._jobs[job])
                self._dispatch(events.CommitAborted(job, was_committed))
            case commands.Archive(job, ended, staging_is_proof):
                is_stored = await self._archive(self._jobs[job], ended.report, staging_is_proof)
                self._dispatch(events.JobArchived(job, is_stored))
            case commands.Reopen(job):
                await self._reopen(job)
            case commands.AcknowledgeCommit(job, is_stored):
                self._acknowledge(job, is_stored)
            case _:
                assert_never(command)

    async def _commit(self, handle: JobHandle, request: CommitRequest) -> TaskFailure | None:
        assert handle.output is not None
        loop = asyncio.get_running_loop()

        def read(part: Part) -> Iterator[bytes]:
            return in_this_thread(self._connections.read_part(part), loop)

        inputs = handle.request.files()
        return await asyncio.to_thread(handle.output.commit, request, inputs, read, self._policy)

    def _abort(self, handle: JobHandle) -> bool:
        assert handle.output is not None
        with suppress(OSError):  # a job must end, even if its store cannot be read
            self._job_store.fence()
        with suppress(OSError):
            return handle.output.abort()
        return False

    async def _archive(self, handle: JobHandle, report: Report, staging_is_proof: bool) -> bool:
        """Clean up first, so that a client that has the report finds nothing left behind."""
        is_retry = handle.report is not None and handle.report.status == report.status
        if not is_retry:
            is_resumable = handle.journal is not None and report.status != "succeeded"
            await self._connections.release(handle.id, handle.workers, keep=is_resumable)
            log.info(
                "job ended", job=handle.id, status=report.status, seconds=round(report.duration, 3)
            )
            self.jobs_ended[report.status] += 1
        if staging_is_proof:  # a store that was full may have room for the journal by now
            staging_is_proof = await self._job_store.try_to_sync(handle, 0) is not None
        report = await self._job_store.flush_and_add_paths(handle, report)
        try:
            if handle.journal is not None:
                await asyncio.to_thread(self._clean_up_and_store, handle, report, staging_is_proof)
        except OSError as error:
            if not is_retry:
                log.warning("report not stored", job=handle.id, why=str(error))
            lost = f"the master could not store the report and rejects ({reason(error)})"
            report = replace(report, warnings=(*report.warnings, lost), rejects=None)
            is_stored = False  # so questions about the job are still answered from its handle
        else:
            del self._jobs[handle.id]
            is_stored = True
        handle.staging_is_proof = staging_is_proof and not is_stored
        handle.report = report
        handle.has_report.set()
        handle.notify()
        return is_stored

    def _clean_up_and_store(self, handle: JobHandle, report: Report, is_proof: bool) -> None:
        self._job_store.fence()
        if handle.output is not None and not is_proof:
            handle.output.cleanup()
        self._job_store.archive(handle, report)
        if handle.output is not None and is_proof:
            handle.output.cleanup()

    async def _reopen(self, job: str) -> None:
        try:
            recovered = await self._job_store.reopen(job)
        except OSError:
            self._acknowledge(job, is_stored=False)
            return
        except InvalidRequest:  # nothing can ever be stored for it, so the proof is of no use
            recovered = None
        if recovered:
            self._jobs[job], found = recovered
            self._dispatch(replace(found, is_committed=True))
        else:
            self._acknowledge(job, is_stored=True)

    def _acknowledge(self, job: str, is_stored: bool) -> None:
        if acknowledgement := self._acknowledgements.pop(job, None):
            acknowledgement.set_result(is_stored)
