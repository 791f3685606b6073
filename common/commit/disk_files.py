"""Unpacks an output in the format `files` into a draft on a disk."""

import os
from collections.abc import Iterable
from pathlib import Path

from cartwheel.common.commit.unpacking import lay_out_files
from cartwheel.common.storage.local_files import sync
from cartwheel.common.storage.object_store import each
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, Part

_SYNCING_THREADS = 16


def unpack_files(request: CommitRequest, job: str, staging: Path, new: Path) -> None:
    """Make the folder `new`, with all the files and manifests, and wait until they are durable."""

    def read(part: Part, start: int, end: int) -> bytes:
        with open(f"{staging}/{part.name}", "rb", buffering=0) as file:
            return os.pread(file.fileno(), end - start, start)

    files, manifests = lay_out_files(request, job, read)
    new.mkdir()
    folders = {""}

    def make_folder(folder: str) -> None:
        if folder not in folders:
            make_folder(os.path.dirname(folder))
            os.mkdir(f"{new}/{folder}")
            folders.add(folder)

    def create(name: str, chunks: Iterable[bytes]) -> None:
        try:
            make_folder(os.path.dirname(name))
            with open(f"{new}/{name}", "xb") as file:
                file.writelines(chunks)
        except FileExistsError:
            raise InvalidRequest(
                f"the output's disk cannot tell the path {name!r} from another of this job's, "
                "as when it ignores case. Name the files apart, or choose another disk"
            ) from None

    for name, data in manifests.items():
        create(name, [data])
    for name, file in files.items():
        create(name, file.chunks(read))

    def sync_all(names: list[str]) -> None:
        for name in names:
            sync(new / name)

    # Only now, and many at once, so that the disk can serve them together
    written = [*manifests, *files, *folders]
    each(sync_all, [written[n::_SYNCING_THREADS] for n in range(_SYNCING_THREADS)])
