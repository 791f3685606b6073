"""Keeps what a job's attempts print, under their names."""

from contextlib import suppress

from cartwheel.common.storage.backends import Storage
from cartwheel.master.persistence.appender import Appender
from cartwheel.master.persistence.store import name_in
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.limits import LIMITS, MiB


class JobLog:
    """The file appears with the first text."""

    def __init__(self, storage: Storage, job: str, size: int) -> None:
        self._file = Appender(storage, name_in("logs", job))
        self.size = size
        self._last_writer: AttemptId | None = None

    def add(self, attempt: AttemptId, text: bytes) -> None:
        if self.size > LIMITS.job_log_bytes:
            return
        if attempt != self._last_writer:
            gap = "\n" if self.size else ""
            text = f"{gap}==> {attempt} <==\n".encode() + text
            self._last_writer = attempt
        if self.size + len(text) > LIMITS.job_log_bytes:
            text += f"\n[a job's log ends at {LIMITS.job_log_bytes // MiB} MiB]\n".encode()
        self._file.add(text)
        self.size += len(text)

    async def flush(self) -> None:
        with suppress(OSError):  # a job is worth more than its log
            await self._file.flush()
