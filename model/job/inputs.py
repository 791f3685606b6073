"""A job's input files, and where a task gets their bytes."""

import functools
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from cartwheel.model.limits import LIMITS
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
# Suffixes that are short for .tar.gz and the like
SHORT_TARS: dict[str, Compression] = {
    "tgz": "gz",
    "tbz": "bz2",
    "tbz2": "bz2",
    "txz": "xz",
    "tzst": "zst",
}
# Stands for a job's uploaded inputs, which lie end to end in one object of the store.
UPLOAD = "upload"

# By name, since a name that only begins with _ may be data, as a camera's _DSC1.jpg is.
_BOOKKEEPING = re.compile(
    r"""
    _SUCCESS | _temporary | _logs | _partition\.lst | __magic(_.+)?  # Hadoop
    | .*_\$folder\$ | .+\._COPYING_ | _impala_insert_staging
    | _metadata | _common_metadata | _spark_metadata  # Spark, Dask
    | _(started|committed)_(vacuum)?\d+  # Databricks
    | __MACOSX  # in a zip that a Mac has made
    """,
    re.VERBOSE,
)
_CLUTTER = re.compile(
    r"""
    \.DS_Store | \._.+ | \.localized | Icon\r  # macOS
    | Thumbs\.db | ehthumbs\.db | [Dd]esktop\.ini  # Windows. A thumbs.db may be a user's database.
    | \.directory  # KDE
    | \.(nfs|fuse_hidden)[0-9A-Fa-f]+ | \.smbdelete\w+  # a file that was deleted while it was open
    """,
    re.VERBOSE,
)


def is_clutter(name: str) -> bool:
    """Whether a file manager or a file system makes such a file unasked. Nobody would miss it."""
    return _CLUTTER.fullmatch(name) is not None


def is_bookkeeping(name: str) -> bool:
    return _BOOKKEEPING.fullmatch(name) is not None or is_clutter(name)


def is_skipped(name: str) -> bool:
    return name.startswith(".") or is_bookkeeping(name)


def is_url(path: str) -> bool:
    return "://" in path and re.match(r"[A-Za-z][\w+.-]*://", path) is not None


def is_web(path: str) -> bool:
    return "://" in path and path[:8].lower().startswith(("http://", "https://"))


def path_in(name: str) -> str:
    """Return the name without a web URL's query or fragment. Elsewhere, ? and # mean nothing."""
    return re.split(r"[?#]", name)[0] if is_web(name) else name


@functools.lru_cache(16)  # each check of a file asks again
def suffix_of(name: str) -> str:
    stem, _, suffix = path_in(name).rpartition("/")[2].lstrip(".").rpartition(".")
    return suffix.lower() if stem else ""


def version_of(status: os.stat_result) -> str:
    """Return a text that differs after any change to the file, and for any copy of it.

    An edit can put back a file's size and mtime, but not its ctime.
    """
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def changed_at_ns(version: str) -> int:
    return int(version.rpartition(" ")[2])


@stored_message("InputFile")
class InputFile:
    """A file as the client saw it. `source` is its path as the user gave it.

    `path` is absolute, or a URL. A copy that the client made of a stream has no `version`.
    `upload_at` is where the file begins in the job's upload, if it is there. A part of a job's
    output has the `checksum` that its manifest lists, and was `written_as` a format such as "tsv".
    `depth` counts the folders between it and the folder, or a glob's fixed part, that was named.
    """

    source: str
    path: str
    size: int
    version: str
    upload_at: int | None = None
    checksum: int | None = None
    written_as: str = ""
    depth: int = 0
    # For a copy of an earlier job's pairs, or of Items with code, the Python that pickled them
    pickled_by: str = ""
    # If a TSV part's manifest names its columns: those that are also `name=value` folders above it
    folders_in_rows: tuple[str, ...] | None = None
    # For a copy of Items, how many it has, and the names of any functions among them
    items: int | None = None
    functions: tuple[str, ...] = ()
    # With `--reuse`, a digest that stays the same only while the file gives the same records
    identity: str = ""
    # For a part of a partitioned table: the schema of its folders' columns, as in `Table`
    folder_types: str = ""

    @property
    def compression(self) -> Compression | None:
        return COMPRESSIONS.get(suffix_of(self.source))

    @property
    def packed_with(self) -> Compression | None:
        """Its compression, or that of a tar with a short suffix, which WholeFiles leaves packed."""
        return self.compression or SHORT_TARS.get(suffix_of(self.source))

    @property
    def changed(self) -> str:
        """The error message for a file that is no longer as the client saw it."""
        return (
            f"{self.source} changed after the job was submitted. "
            "Submit again once nothing writes to it"
        )

    def damaged(self, problem: str) -> str:
        """Return the error message for a part that differs from its manifest."""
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


NO_LOCAL_FILES = LocalFiles("", (), (), ())


@message
class InputVisibility:
    """A worker's answer to LocalFiles: the indexes of those that are not the same file there.

    `held_outputs` are the names of the job's attempts whose outputs the worker holds.
    """

    not_visible: tuple[int, ...]
    held_outputs: tuple[str, ...] = ()


@message
class Block:
    """The unit in which a task gets an input that is not on its disk.

    `holder` is a URL, or UPLOAD.
    """

    holder: str
    number: int

    def span(self, holder_size: int) -> tuple[int, int]:
        """Return where the block starts and ends in its holder."""
        start = self.number * LIMITS.block_bytes
        return start, min(start + LIMITS.block_bytes, holder_size)


@dataclass(frozen=True)
class OnDisk:
    """The task opens the client's own file."""


@dataclass(frozen=True)
class InBlocks:
    """The task asks its host for the blocks of `holder`, in which the file begins at `offset`."""

    holder: str
    offset: int = 0

    def block_at(self, position: int) -> tuple[Block, int]:
        """Return the block that has this byte of the file, and the byte's index in it."""
        number, index = divmod(self.offset + position, LIMITS.block_bytes)
        return Block(self.holder, number), index

    def blocks(self, start: int, end: int) -> list[Block]:
        """Return the blocks that have this range of the file."""
        first, last = (self.block_at(position)[0].number for position in (start, end - 1))
        return [Block(self.holder, number) for number in range(first, last + 1)]


@dataclass(frozen=True)
class Unreachable:
    """The file is on a disk that the task does not see, and it was not uploaded."""


Location = OnDisk | InBlocks | Unreachable
_ON_DISK = OnDisk()


def locate(file: InputFile, not_visible: Collection[str] = ()) -> Location:
    """Decide where a task gets a file, on a machine that does not see the paths `not_visible`."""
    if is_url(file.path):
        return InBlocks(file.path)
    if file.path not in not_visible:
        return _ON_DISK
    return Unreachable() if file.upload_at is None else InBlocks(UPLOAD, file.upload_at)


def files_at_urls(files: Iterable[InputFile]) -> dict[str, InputFile]:
    """Return the files that a host reads from a URL itself, by the `holder` of their blocks."""
    return {file.path: file for file in files if is_url(file.path)}
