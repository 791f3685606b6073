"""Lists a job's input files, once, in the order that decides the order of values."""

import functools
import glob
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from cartwheel.client.destinations import without_file_scheme
from cartwheel.client.display import say
from cartwheel.client.remote_inputs import files_at
from cartwheel.cluster.inputs import this_machine
from cartwheel.cluster.remote import reason
from cartwheel.model.failures import Refused
from cartwheel.model.files import (
    COMPRESSIONS,
    InputFile,
    LocalFiles,
    is_url,
    is_web,
    suffix_of,
    version_of,
)
from cartwheel.model.limits import LIMITS
from cartwheel.model.secrets import Secrets

_JOB_MARKERS = {"_SUCCESS", "_temporary"}


class InputLister:
    """Streams, such as stdin, are copied into `scratch`: a task may have to read them again.

    With a `folder`, it lists for someone who is not at this terminal. Their relative paths start
    there, and streams are refused.
    """

    def __init__(self, scratch: Path, folder: str | None = None) -> None:
        self._scratch, self._folder = scratch, folder
        self._count = 0
        self._local: dict[str, tuple[str, int]] = {}
        self._real_folder = functools.cache(os.path.realpath)
        self.skipped: list[str] = []

    def files_of(self, inputs: Iterable[str]) -> tuple[InputFile, ...]:
        try:
            return tuple(file for given in inputs for file in self._files_named(given))
        except OSError as error:
            raise Refused(
                f"cannot read the input {error.filename or ''} ({error.strerror}). "
                "Fix that, or leave it out"
            ) from None

    def local_files(self) -> LocalFiles:
        versions = tuple(version for version, _ in self._local.values())
        devices = tuple(device for _, device in self._local.values())
        return LocalFiles(this_machine(), tuple(self._local), versions, devices)

    def _files_named(self, given: str) -> list[InputFile]:
        given = without_file_scheme(given)
        if "\0" in given:
            raise Refused(f"the input {given!r} has a NUL in it, which no path can")
        if self._folder is None:
            return self._expand(given)
        place = as_named_from(self._folder, given)
        is_stream = os.path.exists(place) and not (os.path.isfile(place) or os.path.isdir(place))
        if given == "-" or is_stream:
            raise Refused(f"{given} is not a file or a folder")
        added = "" if os.path.isabs(given) else os.path.join(self._folder, "")
        return [replace(f, source=f.source.removeprefix(added)) for f in self._expand(place)]

    def _expand(self, given: str) -> list[InputFile]:
        if given == "-":
            if not hasattr(sys.stdin, "buffer"):
                raise Refused("the input - is stdin, which cannot be read here. Name a file")
            return [self._copy(given, _copying(sys.stdin.buffer))]
        path = given if os.path.lexists(given) else os.path.expanduser(given)
        if os.path.isfile(path):
            return [self._describe(path)]
        if os.path.isdir(path):
            found, trouble = sorted(self._walk(path, ())), f"the folder {given} has no input files"
        elif os.path.lexists(path):
            with open(path, "rb") as stream:
                return [self._copy(given, _copying(stream))]
        elif is_url(given):
            return self._at_url(given)
        elif re.search(r"[*?[]", given):
            found, trouble = self._matches(path), f"no file matches {given}"
        else:
            found, trouble = [], f"the input {given} does not exist"
        if not found:
            raise Refused(f"{trouble}. Check the path; relative ones start from {os.getcwd()}")
        return [self._describe(file) for file in found]

    def _at_url(self, url: str) -> list[InputFile]:
        try:
            files = (
                [self._on_the_web(url)] if is_web(url) else files_at(url, _is_skipped, self.skipped)
            )
        except OSError as error:
            shown = Secrets.hide_in_urls(url)
            raise Refused(f"cannot read the input {shown} ({reason(error)})") from None
        self._add_to_count(len(files))
        return files

    def _on_the_web(self, url: str) -> InputFile:
        """If its server gives no ranges, it is a stream like any other."""
        from cartwheel.cluster import web

        if entry := web.stat(url):
            return InputFile(url, url, *entry)
        say(f"Downloading {Secrets.hide_in_urls(url)}, which its server gives only whole")
        decoded = suffix_of(url) not in COMPRESSIONS
        return self._copy(url, lambda copy: web.download(url, copy, decoded=decoded))

    def _matches(self, pattern: str) -> list[str]:
        # A set, because ** matches both a folder and what is in it.
        found: set[str] = set()
        for match in glob.iglob(pattern, recursive=True):
            if _JOB_MARKERS.intersection(Path(match).parts).difference(Path(pattern).parts):
                self.skipped.append(match)
            else:
                found.update(self._walk(match, ()) if os.path.isdir(match) else [match])
        return sorted(found)

    def _walk(self, folder: str, above: tuple[str, ...]) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in above:
            self.skipped.append(folder)  # a link back up the tree
            return
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if _is_skipped(entry.name):
                self.skipped.append(entry.path)
            elif entry.is_dir():
                yield from self._walk(entry.path, (*above, real))
            else:
                yield entry.path

    def _add_to_count(self, files: int) -> None:
        self._count += files
        if self._count > LIMITS.input_files:
            raise Refused(f"a job may have at most {LIMITS.input_files:,} input files. Join some")

    def _describe(self, source: str) -> InputFile:
        self._add_to_count(1)
        status = os.stat(source)
        if not stat.S_ISREG(status.st_mode):
            raise Refused(f"the input {source} is not a regular file. Move it out of the way")
        if not os.access(source, os.R_OK):
            raise Refused(f"the input {source} may not be read. Check its permissions")
        if status.st_size == 0:
            with open(source, "rb") as stream:  # files in /proc, for one, claim to be empty
                if stream.peek(1):
                    return self._copy(source, _copying(stream))
        folder, name = os.path.split(source)
        is_link = os.path.islink(source)
        path = (
            os.path.realpath(source) if is_link else os.path.join(self._real_folder(folder), name)
        )
        self._local[path] = version_of(status), status.st_dev
        return InputFile(source, path, status.st_size, version_of(status))

    def _copy(self, source: str, fill: Callable[[IO[bytes]], None]) -> InputFile:
        """No worker can prove that it sees the copy, so the job has its own, which outlives us."""
        descriptor, path = tempfile.mkstemp(dir=self._scratch)
        with open(descriptor, "wb") as copy:
            fill(copy)
            self._local[path] = "", 0
            return InputFile(source, path, copy.tell(), "")


def as_named_from(folder: str, given: str) -> str:
    given = without_file_scheme(given)
    if is_url(given):
        return given
    inside = os.path.join(folder, given)
    return inside if os.path.lexists(inside) else os.path.join(folder, os.path.expanduser(given))


def _copying(stream: IO[bytes]) -> Callable[[IO[bytes]], None]:
    return lambda copy: shutil.copyfileobj(stream, copy)


def _is_skipped(name: str) -> bool:
    return name.startswith(".") or name in _JOB_MARKERS
