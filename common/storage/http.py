"""Inputs at http(s) URLs. fsspec's reader would not notice that one had changed between ranges."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import IO

import requests

from cartwheel.common.storage.object_store import ObjectInfo, PermanentError, retried
from cartwheel.model.limits import LIMITS

_ANSWERS = {HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT}
_EMPTY_FILE = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
_TEMPORARY = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}
_thread_local = threading.local()


@contextmanager
def _get(url: str, span: range | None = None) -> Iterator[requests.Response]:
    headers = {"Accept-Encoding": "identity"}
    if span is not None:
        headers["Range"] = f"bytes={span.start}-{span.stop - 1}"
    if not hasattr(_thread_local, "session"):
        _thread_local.session = requests.Session()
    try:
        with _thread_local.session.get(
            url, headers=headers, stream=True, timeout=LIMITS.web_s
        ) as response:
            status = response.status_code
            if status not in _ANSWERS and not (span and status == _EMPTY_FILE):
                kind = OSError if status >= 500 or status in _TEMPORARY else PermanentError
                raise kind(f"the server answered {status} {response.reason}")
            yield response
    except requests.RequestException as error:
        # Its own message repeats the URL, whose query may be a signature.
        raise OSError(f"the transfer failed: {type(error).__name__}") from None


def _info_of(response: requests.Response, span: range) -> ObjectInfo | None:
    headers = response.headers
    found = re.fullmatch(rf"bytes {span.start}-\d+/(\d+)", headers.get("Content-Range", ""))
    validator = headers.get("ETag") or headers.get("Last-Modified")
    is_plain = headers.get("Content-Encoding", "identity") == "identity"
    if response.status_code == HTTPStatus.PARTIAL_CONTENT and found and validator and is_plain:
        return ObjectInfo(int(found[1]), f"{found[1]} {validator}")
    return None


@retried
def stat(url: str) -> ObjectInfo | None:
    """Return the size and version, or None unless the server gives ranges and a validator."""
    with _get(url, range(1)) as response:
        return _info_of(response, range(1))


@retried
def read(url: str, start: int, end: int, version: str) -> bytes:
    span = range(start, end)
    with _get(url, span) as response:
        if _info_of(response, span) != ObjectInfo(int(version.split()[0]), version):
            raise FileNotFoundError(url)
        data = response.content
        if len(data) != len(span):
            raise OSError(f"{len(data):,} bytes came, of {len(span):,}")
        return data


@retried
def download(
    url: str,
    file: IO[bytes],
    *,
    decoded: bool,
    check_size: Callable[[int], None] = lambda size: None,
) -> None:
    """Fill the file with the whole page. Unless `decoded`, its Content-Encoding is not undone.

    `check_size` gets the stated size, and then the size so far. It may raise PermanentError.
    """
    file.seek(0)
    file.truncate()
    with _get(url) as response:
        if response.raw.length_remaining is None and not response.raw.chunked:
            raise PermanentError(
                "its server states no length, so a dropped connection would look like the file's "
                "end. Download it, check that it is whole, and name the copy"
            )
        check_size(response.raw.length_remaining or 0)
        for data in response.raw.stream(LIMITS.chunk_bytes, decode_content=decoded):
            file.write(data)
            check_size(file.tell())
