"""Inputs at http(s) URLs. fsspec's reader would not notice that one had changed between ranges."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from typing import IO

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from cartwheel.common.storage.http_copies import WholeCopy
from cartwheel.common.storage.object_store import ObjectInfo
from cartwheel.common.storage.retries import BusyError, PermanentError, retried
from cartwheel.model.limits import LIMITS

_ANSWERS = {HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT}
_EMPTY_FILE = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
_TEMPORARY = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}
_LONGEST_PAUSE_S = 600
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
                raise _error_of(response)
            yield response
    except requests.RequestException as error:
        # Its own message repeats the URL, whose query may be a signature.
        raise OSError(f"the transfer failed: {type(error).__name__}") from None


def _error_of(response: requests.Response) -> OSError:
    status = response.status_code
    message = f"the server answered {status} {response.reason}"
    if status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in _TEMPORARY:
        return PermanentError(message)
    pause_s = 0.0
    with suppress(InvalidHeader):
        pause_s = Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    if pause_s > _LONGEST_PAUSE_S:
        return PermanentError(f"{message}, and asks to be left alone for {pause_s:,.0f} s")
    return BusyError(message, pause_s)


def _validator_of(response: requests.Response) -> str | None:
    """Return what tells this version of the file from others, if the answer has its own bytes."""
    headers = response.headers
    is_plain = headers.get("Content-Encoding", "identity") == "identity"
    return (headers.get("ETag") or headers.get("Last-Modified")) if is_plain else None


def _info_of(response: requests.Response, span: range) -> ObjectInfo | None:
    found = re.fullmatch(
        rf"bytes {span.start}-\d+/(\d+)", response.headers.get("Content-Range", "")
    )
    validator = _validator_of(response)
    if response.status_code == HTTPStatus.PARTIAL_CONTENT and found and validator:
        return ObjectInfo(int(found[1]), f"{found[1]} {validator}")
    return None


@retried
def stat(url: str) -> ObjectInfo | None:
    """Return the size and version, or None unless the server gives ranges and a validator."""
    with _get(url, range(1)) as response:
        return _info_of(response, range(1))


@retried
def read(url: str, start: int, end: int, version: str) -> bytes:
    """Raises FileNotFoundError if the file is no longer of that version."""
    span = range(start, end)
    if (copy := WholeCopy.of(url, version)) and copy.has(span):
        return copy.read(span)
    with ExitStack() as connection:
        response = connection.enter_context(_get(url, span))
        if response.status_code == HTTPStatus.OK:  # as from a cache that does not have the file yet
            _check_is_whole(response, version)
            if (copy := WholeCopy.of(url, version)) is None:
                chunks = response.raw.stream(LIMITS.chunk_bytes, decode_content=False)
                copy = WholeCopy(url, version, chunks, connection.pop_all())
            connection.close()
            return copy.read(span)
        if _info_of(response, span) != ObjectInfo(int(version.split()[0]), version):
            raise FileNotFoundError(url)
        data = b"".join(response.iter_content(len(span)))  # `content` takes 10 kB at a time
        if len(data) != len(span):
            raise OSError(f"{len(data):,} bytes came, of {len(span):,}")
        return data


def _check_is_whole(response: requests.Response, version: str) -> None:
    if (validator := _validator_of(response)) is None:
        raise OSError("the server sent all of the file for a range, and did not say which version")
    size = response.headers.get("Content-Length", version.split()[0])
    if f"{size} {validator}" != version:
        raise FileNotFoundError(version)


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
