"""What a task process prints."""

import asyncio
import os
from contextlib import suppress

from cartwheel.model.limits import LIMITS, KiB, MiB
from cartwheel.model.secrets import Secrets

_LAST_WORDS_BYTES = 4 * KiB


class Printing:
    """Drains the process's stdout and stderr at all times, so that printing never blocks."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unsent = bytearray()
        self.begin_attempt(Secrets(()))
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._drain)

    def begin_attempt(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._room = LIMITS.attempt_log_bytes
        self._last_words = b""

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(self._descriptor, MiB)):
                asyncio.get_running_loop().remove_reader(self._descriptor)
            self._last_words = (self._last_words + data)[-_LAST_WORDS_BYTES:]
            if self._room >= 0:
                self._unsent += data[: self._room]
                self._room -= len(data)
                if self._room < 0:
                    limit = LIMITS.attempt_log_bytes // MiB
                    self._unsent += f"\n[a task's log ends at {limit} MiB]\n".encode()

    def take(self, is_last: bool) -> bytes:
        self._drain()
        shown, held = self._secrets.hide_so_far(bytes(self._unsent))
        self._unsent = bytearray(b"" if is_last else held)
        return shown + held if is_last else shown

    def last_words(self) -> bytes:
        self._drain()
        return self._last_words

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)
