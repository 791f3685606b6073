"""Keeps `--env` values and the passwords in URLs out of reports and logs."""

import os
import re
from collections.abc import Iterable

HIDDEN = "***"
# Hiding a value such as "1" or "true" would garble every message, and protect nothing.
_SHORTEST_SECRET = 6
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@'\"]{1,4096}(?=@)")
# A signed URL's query is as good as a password.
_WEB_QUERY = re.compile(r"(https?://[^\s?'\"]{1,4096}\?)[^\s'\"]*[^\s'\",.:)]")


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        spellings = {text for value in values for text in (value, repr(value)[1:-1])}
        long_enough = (text for text in spellings if len(text) >= _SHORTEST_SECRET)
        self._values = sorted(long_enough, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return self.hide_in_urls(text)

    @staticmethod
    def hide_in_urls(text: str) -> str:
        return _WEB_QUERY.sub(rf"\1{HIDDEN}", _URL_CREDENTIALS.sub(HIDDEN, text))

    def hide_so_far(self, data: bytes) -> tuple[bytes, bytes]:
        """What of a stream is safe to show, and the rest, which may be the start of a secret."""
        data = os.fsencode(self.hide(os.fsdecode(data)))
        held = [
            length
            for value in map(os.fsencode, self._values)
            for length in range(1, len(value))
            if data.endswith(value[:length])
        ]
        settled = len(data) - max(held, default=0)
        return data[:settled], data[settled:]
