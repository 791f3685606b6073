"""Puts the local inputs that some worker does not see end to end, for the master to store."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.inputs import InputFile, InputVisibility, version_of
from cartwheel.model.job.request import JobRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.report import Transfer


def with_upload(request: JobRequest, visibility: InputVisibility) -> JobRequest:
    """Give each file that is not visible its place in the upload. One named twice goes once."""
    if not visibility.not_visible:
        return request
    not_visible = {request.local_files.paths[number] for number in visibility.not_visible}
    places: dict[str, int] = {}
    size = 0
    for file in request.files():
        if file.path in not_visible and file.path not in places:
            places[file.path] = size
            size += file.size
    inputs = {
        name: tuple(replace(f, upload_at=places[f.path]) if f.path in places else f for f in files)
        for name, files in request.inputs.items()
    }
    return replace(request, inputs=inputs, upload_bytes=size)


def upload_chunks(request: JobRequest, show: Callable[[Transfer], None]) -> Iterator[bytes]:
    files = {file.path: file for file in request.files() if file.upload_at is not None}
    batch = bytearray()
    done = 0
    for file in files.values():
        for data in _content(file):
            batch += data
            if len(batch) >= LIMITS.chunk_bytes or done + len(batch) == request.upload_bytes:
                done += len(batch)
                show(Transfer("uploading", done, request.upload_bytes))
                yield bytes(batch)
                batch.clear()


def _content(file: InputFile) -> Iterator[bytes]:
    try:
        with open(file.path, "rb") as stream:
            for start in range(0, file.size, LIMITS.chunk_bytes):
                yield stream.read(min(LIMITS.chunk_bytes, file.size - start))
            if file.version and version_of(os.fstat(stream.fileno())) != file.version:
                raise InvalidRequest(file.changed)
    except OSError as error:
        raise InvalidRequest(f"cannot read the input {file.source} ({error.strerror})") from None
