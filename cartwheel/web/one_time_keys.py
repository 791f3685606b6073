"""Lets a form start one job, however often it is sent."""

import functools
import hashlib
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import cast

from flask import Request

_SUBMISSIONS_REMEMBERED = 10_000


@dataclass
class Submission:
    job: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


def new_key() -> str:
    """Return a value for the field `one_time_key` of a form that is being rendered."""
    return secrets.token_urlsafe(16)


class OneTimeKeys:
    """Two requests are one submission if their key, their values and their files are the same.

    The key alone would not do, since a browser's Back may bring back a form with its key.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._submission_of = functools.lru_cache(_SUBMISSIONS_REMEMBERED)(lambda _: Submission())

    @contextmanager
    def submission(self, request: Request) -> Iterator[Submission]:
        """Wait for any request that is the same. Then `job` is the one that it has started."""
        digest = _digest_of(request) if "one_time_key" in request.form else new_key()
        with self._lock:
            submission = self._submission_of(digest)
        with submission.lock:
            yield submission


def _digest_of(request: Request) -> str:
    parts: list[object] = [request.path, *request.form.items(multi=True)]
    for key, file in request.files.items(multi=True):
        content = hashlib.file_digest(cast(BufferedIOBase, file.stream), "sha256")
        file.stream.seek(0)
        parts.append((key, file.filename, content.digest()))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
