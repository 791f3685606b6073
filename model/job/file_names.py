"""Which keys may name the files of an output in the format `files`."""

import re
from unicodedata import normalize

from cartwheel.model.job.inputs import is_skipped
from cartwheel.model.job.table_logs import DELTA_LOG
from cartwheel.model.limits import LIMITS

TOO_MANY_FILES = (
    f"a job may write at most {LIMITS.output_files:,} files. "
    "Divide its input among several jobs, or write Parquet"
)
# What common disks and object stores can hold
PATH_BYTES = 1024
NAME_BYTES = 255
_FOLDERS = 100

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
NOT_UNICODE = re.compile(r"[\ud800-\udfff\ufffe\uffff]")


def problem_with_name(name: str) -> str | None:
    """Say why no file may have this path, if so. The answer follows "since"."""
    if _CONTROL.search(name):
        return "it has a control character"
    if NOT_UNICODE.search(name):
        return "it is not valid Unicode"
    if "\\" in name:
        return "it has a backslash. Put / between folders"
    if len(name.encode()) > PATH_BYTES or name.count("/") > _FOLDERS:
        return f"it has over {PATH_BYTES:,} bytes, or over {_FOLDERS} folders"
    if name.startswith("/"):
        return "it is an absolute path. Make it relative to the output folder"
    return next(filter(None, map(_problem_with_part, name.split("/"))), None)


def _problem_with_part(part: str) -> str | None:
    if part == "..":
        return "its .. could lead out of the output folder"
    if part in ("", "."):
        return "a part of it is empty, or only a dot"
    if len(part.encode()) > NAME_BYTES:
        return f"a part of it has over {NAME_BYTES} bytes"
    if is_skipped(part) or part == DELTA_LOG:
        return "a part of it begins with a dot or is bookkeeping, which the next job would not read"
    return None


class FileNames:
    """The paths of one output so far."""

    def __init__(self) -> None:
        # By the composed form, since some disks and tools take both forms of é for one letter
        self._files: dict[str, str] = {}
        self._folders: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._files)

    def add(self, name: str) -> str | None:
        """Add a file's path, or say how it clashes with an earlier one."""
        composed = normalize("NFC", name)
        if self._files.get(composed) == name:
            return f"the key {name!r} is repeated, and each file needs a name of its own"
        if clash := _claim(name, self._files, self._folders):
            return clash
        folder = name
        while folder := folder.rpartition("/")[0]:
            if self._folders.get(normalize("NFC", folder)) == folder:
                break
            if clash := _claim(folder, self._folders, self._files):
                return clash
        return None


def _claim(path: str, same_kind: dict[str, str], other_kind: dict[str, str]) -> str | None:
    composed = normalize("NFC", path)
    if composed in other_kind:
        return f"the keys make {path!r} both a file and a folder"
    if (earlier := same_kind.setdefault(composed, path)) != path:
        return f"the keys spell one path in two ways, as {earlier!a} and {path!a}"
    return None
