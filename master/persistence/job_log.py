"""What a job's attempts printed, under their names."""

from contextlib import suppress

from cartwheel.master.persistence.appender import Appender
from cartwheel.model.execution.tasks import AttemptId
from cartwheel.model.limits import LIMITS, MiB


class JobLog:
    """The file appears with the first text."""

    def __init__(self, file: Appender, size: int = 0) -> None:
        self._file, self.size = file, size
        self._last_writer: AttemptId | None = None

    def add(self, attempt: AttemptId, text: bytes) -> None:
        if self.size > LIMITS.job_log_bytes:
            return
        if attempt != self._last_writer:
            text = b"\n" * bool(self.size) + f"==> {attempt} <==\n".encode() + text
            self._last_writer = attempt
        if self.size + len(text) > LIMITS.job_log_bytes:
            text += f"\n[a job's log ends at {LIMITS.job_log_bytes // MiB} MiB]\n".encode()
        self._file.add(text)
        self.size += len(text)

    async def flush(self) -> None:
        with suppress(OSError):  # a job is worth more than its log
            await self._file.flush()
