"""Collects what a task process prints, with the job's secrets masked."""

import asyncio
import os
from contextlib import suppress

from cartwheel.model.limits import LIMITS, KiB, MiB
from cartwheel.model.redaction import FRAGMENT_CHARS, Secrets

_TAIL_BYTES = 4 * KiB


class LogCapture:
    """Drains the process's stdout and stderr at all times, so that printing never blocks.

    Wherever it cuts the text, it drops a few more characters, since what a cut leaves of a secret
    may be too short to be recognised.
    """

    def __init__(self, descriptor: int, attempt_bytes: int = LIMITS.attempt_log_bytes) -> None:
        self._descriptor = descriptor
        self._attempt_bytes = attempt_bytes
        self._unsent = bytearray()
        self._is_cut = False
        self.begin_attempt(Secrets(()))
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._drain)

    def begin_attempt(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._room = self._attempt_bytes
        self._tail = b""

    def take(self, is_last: bool) -> bytes:
        """Return the new output. An unfinished line waits, since it may end within a secret."""
        self._drain()
        end = len(self._unsent)
        if not (is_last or self._is_cut):
            end = max(map(self._unsent.rfind, b"\r\n")) + 1
        text = self._secrets.hide(self._unsent[:end].decode(errors="surrogateescape"))
        del self._unsent[:end]
        if self._is_cut:
            self._is_cut = False
            notice = f"[a task's log ends at {self._attempt_bytes // MiB} MiB]"
            text = f"{text[:-FRAGMENT_CHARS]}\n{notice}\n"
        return text.encode(errors="surrogateescape")

    def tail(self) -> str:
        """Return the end of what the attempt printed, even if that was beyond its log's limit."""
        self._drain()
        text = self._secrets.hide(self._tail.decode(errors="replace"))
        if len(self._tail) == 2 * _TAIL_BYTES:
            text = text[FRAGMENT_CHARS:]
        return text[-_TAIL_BYTES:]

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(self._descriptor, MiB)):
                asyncio.get_running_loop().remove_reader(self._descriptor)
            self._tail = (self._tail + data)[-2 * _TAIL_BYTES :]
            if self._room >= 0:
                self._unsent += data[: self._room]
                self._room -= len(data)
                self._is_cut = self._room < 0
