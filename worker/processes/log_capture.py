"""What a task process prints."""

import asyncio
import os
from contextlib import suppress

from cartwheel.model.limits import LIMITS, KiB, MiB
from cartwheel.model.redaction import FRAGMENT_CHARS, Secrets

_LAST_WORDS_BYTES = 4 * KiB


class Printing:
    """Drains the process's stdout and stderr at all times, so that printing never blocks."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unsent = bytearray()
        # What a cut leaves of a secret may be too short to be recognised, and is dropped.
        self._is_cut = False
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
            self._last_words = (self._last_words + data)[-2 * _LAST_WORDS_BYTES :]
            if self._room >= 0:
                self._unsent += data[: self._room]
                self._room -= len(data)
                self._is_cut = self._room < 0

    def take(self, is_last: bool) -> bytes:
        """A line is held back until it ends, since it may end in the middle of a secret."""
        self._drain()
        end = len(self._unsent)
        if not (is_last or self._is_cut):
            end = max(map(self._unsent.rfind, b"\r\n")) + 1
        text = self._secrets.hide(self._unsent[:end].decode(errors="surrogateescape"))
        del self._unsent[:end]
        if self._is_cut:
            self._is_cut, limit = False, LIMITS.attempt_log_bytes // MiB
            text = f"{text[:-FRAGMENT_CHARS]}\n[a task's log ends at {limit} MiB]\n"
        return text.encode(errors="surrogateescape")

    def last_words(self) -> str:
        self._drain()
        text = self._secrets.hide(self._last_words.decode(errors="replace"))
        is_cut = len(self._last_words) == 2 * _LAST_WORDS_BYTES
        return text[FRAGMENT_CHARS * is_cut :][-_LAST_WORDS_BYTES:]

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        os.close(self._descriptor)
