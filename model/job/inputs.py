"""A job's inputs and its output, wherever they are kept."""

import os
import re
from typing import Literal

from cartwheel.model.wire import message, stored_message

Compression = Literal["gz", "bz2", "xz", "zst"]
COMPRESSIONS: dict[str, Compression] = {
    "gz": "gz",
    "gzip": "gz",
    "bz2": "bz2",
    "xz": "xz",
    "zst": "zst",
    "zstd": "zst",
}
# Stands for a job's uploaded inputs, which lie end to end in one object of the store.
UPLOAD = "upload"


def is_url(path: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]*://", path) is not None


def is_web(path: str) -> bool:
    return path[:8].lower().startswith(("http://", "https://"))


def path_in(name: str) -> str:
    """Only on the web do ? and # end a path."""
    return re.split(r"[?#]", name)[0] if is_web(name) else name


def suffix_of(name: str) -> str:
    return os.path.splitext(path_in(name))[1][1:].lower()


def version_of(status: os.stat_result) -> str:
    """An edit can put back a file's size and mtime, but not its ctime. Nor can a copy have it."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@stored_message("InputFile")
class InputFile:
    """A file as the client saw it. `source` is its path as the user gave it.

    `path` is absolute, or a URL. A copy that the client made of a stream has no `version`.
    `upload_at` is where the file begins in the job's upload, if it is there. A part of a job's
    output has the `checksum` that its manifest lists, and was `written_as` a format such as "tsv".
    """

    source: str
    path: str
    size: int
    version: str
    upload_at: int | None = None
    checksum: int | None = None
    written_as: str = ""

    @property
    def compression(self) -> Compression | None:
        return COMPRESSIONS.get(suffix_of(self.source))

    @property
    def changed(self) -> str:
        return (
            f"{self.source} changed after the job was submitted. "
            "Submit again once nothing writes to it"
        )

    def damaged(self, problem: str) -> str:
        return (
            f"{self.source} is damaged: it {problem} that its folder's _SUCCESS lists. "
            "Get a whole copy, or run its job again. If it was changed on purpose, remove _SUCCESS"
        )


@stored_message("LocalFiles")
class LocalFiles:
    """Files on the client's `machine`, by which a worker can prove that it sees the same ones."""

    machine: str
    paths: tuple[str, ...]
    versions: tuple[str, ...]
    devices: tuple[int, ...]


@message
class InputVisibility:
    """The numbers of the LocalFiles that are not the same file on a worker.

    `holdings` are the attempts of the job whose outputs it has.
    """

    not_visible: tuple[int, ...]
    holdings: tuple[str, ...] = ()


@message
class Block:
    """Tasks get the inputs that are not on their disk in these. `holder` is a URL or UPLOAD."""

    holder: str
    number: int
