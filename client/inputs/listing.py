"""Lists a job's input files, once, in the order that decides the order of values."""

import functools
import os
import shutil
import stat
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO

from cartwheel.client.console.text import say_progress
from cartwheel.client.inputs.bookkeeping import folders_above
from cartwheel.client.inputs.earlier_outputs import EarlierOutputs
from cartwheel.client.inputs.globs import has_magic
from cartwheel.client.inputs.local_listing import (
    FoundFiles,
    in_folder,
    is_covered,
    matching,
    refuse_local_tables,
)
from cartwheel.client.inputs.remote_listing import files_at
from cartwheel.client.inputs.web_uploads import WebUpload
from cartwheel.client.outputs.destination import without_file_scheme
from cartwheel.common.commit.manifest import MANIFEST
from cartwheel.common.storage.input_access import this_machine, wait_until_changes_show
from cartwheel.common.storage.object_store import reason
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.inputs import (
    COMPRESSIONS,
    InputFile,
    LocalFiles,
    is_bookkeeping,
    is_url,
    is_web,
    suffix_of,
    version_of,
)
from cartwheel.model.limits import LIMITS
from cartwheel.model.redaction import Secrets


class NoSuchInput(InvalidRequest):
    """Nothing is at the path, or matches the glob, that was `given`."""

    def __init__(self, problem: str, given: str) -> None:
        super().__init__(_with_advice(problem, given))
        self.given = given


class InputLister:
    """Turns the paths, globs and URLs that a user gave into files.

    Streams, such as stdin, are copied into `scratch`, since a task may have to read them again.
    With a `folder`, it lists for someone who is not at this terminal. Their relative paths start
    there, and streams are refused.
    """

    def __init__(self, scratch: Path, folder: str | None = None) -> None:
        self._scratch = scratch
        self._folder = folder
        self._count = 0
        self._local: dict[str, tuple[str, int]] = {}
        self._real_folder = functools.cache(lambda path: os.path.join(os.path.realpath(path), ""))
        self.skipped: list[str] = []
        self._outputs = EarlierOutputs(self.skipped)

    def files_of(self, inputs: Iterable[str]) -> tuple[InputFile, ...]:
        try:
            named = self._without_bookkeeping([without_file_scheme(given) for given in inputs])
            return tuple(file for given in named for file in self._files_named(given))
        except OSError as error:
            raise InvalidRequest(
                f"cannot read the input {error.filename or ''} ({error.strerror}). "
                "Fix that, or leave it out"
            ) from None

    def local_files(self) -> LocalFiles:
        """Return the local files that were listed, once their versions can be relied on."""
        versions = tuple(version for version, _ in self._local.values())
        wait_until_changes_show(versions)
        devices = tuple(device for _, device in self._local.values())
        return LocalFiles(this_machine(), tuple(self._local), versions, devices)

    def _without_bookkeeping(self, inputs: list[str]) -> list[str]:
        """Treat names that cover a folder like the folder, since a shell expands `out/*`."""
        by_folder: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for given in inputs:
            if "\0" in given:
                raise InvalidRequest(f"the input {given!r} has a NUL in it, which no path can")
            folder, name = os.path.split(as_named_from(self._folder or "", given).rstrip("/"))
            by_folder[folder][name] = given
        left_out = set()
        for folder, named in by_folder.items():
            if len(named) > 1 and is_covered(folder, named):
                left_out |= {given for name, given in named.items() if is_bookkeeping(name)}
                self._check_whole(folder)
        self.skipped += sorted(left_out)
        return [given for given in inputs if given not in left_out]

    def _check_whole(self, folder: str) -> None:
        refuse_local_tables(folder, [])
        if os.path.isfile(os.path.join(folder, MANIFEST)):
            paths = in_folder(folder or ".").files
            files = (InputFile(path, path, os.path.getsize(path), "") for path in sorted(paths))
            self._outputs.checked(files, [folder or "."])

    def _files_named(self, given: str) -> list[InputFile]:
        if self._folder is None:
            return self._expand(given)
        place = as_named_from(self._folder, given)
        if upload := WebUpload.parse(given):
            return [replace(self._describe(place), source=upload.name)]
        is_stream = os.path.exists(place) and not (os.path.isfile(place) or os.path.isdir(place))
        if given == "-" or is_stream:
            raise InvalidRequest(f"{given} is not a file or a folder")
        added = "" if os.path.isabs(given) else os.path.join(self._folder, "")
        return [replace(f, source=f.source.removeprefix(added)) for f in self._expand(place)]

    def _expand(self, given: str) -> list[InputFile]:
        if given == "-":
            if not hasattr(sys.stdin, "buffer"):
                raise InvalidRequest("the input - is stdin, which cannot be read here. Name a file")
            return [self.copy(given, _copying(sys.stdin.buffer))]
        path = given if os.path.lexists(given) else os.path.expanduser(given)
        if os.path.isfile(path):
            return [self._outputs.checked_alone(self._describe(path))]
        if os.path.isdir(path):
            files = self._checked(found := in_folder(path))
            if not (files or self._outputs.is_empty(found.top)):
                raise InvalidRequest(_with_advice(f"the folder {given} has no input files", given))
            return files
        if os.path.lexists(path):
            with open(path, "rb") as stream:
                return [self.copy(given, _copying(stream))]
        if is_url(given):
            return self._at_url(given)
        if holder := next(filter(os.path.isfile, folders_above(path)), None):
            raise InvalidRequest(
                f"the input {given} does not exist, as {holder} is a file. An archive is read only "
                "whole. Unpack the archive, and name the files to read"
            )
        if not has_magic(given):
            raise NoSuchInput(f"the input {given} does not exist", given)
        if not (files := self._checked(matching(path))):
            raise NoSuchInput(f"no file matches {given}", given)
        return files

    def _at_url(self, url: str) -> list[InputFile]:
        try:
            files = (
                [self._on_the_web(url)]
                if is_web(url)
                else files_at(url, self._outputs, self.skipped)
            )
        except OSError as error:
            shown = Secrets.hide_in_urls(url)
            raise InvalidRequest(f"cannot read the input {shown} ({reason(error)})") from None
        self._add_to_count(len(files))
        return files

    def _on_the_web(self, url: str) -> InputFile:
        """Describe a page. If its server gives no ranges, it is copied like any other stream."""
        from cartwheel.common.storage import http

        if entry := http.stat(url):
            return InputFile(url, url, *entry)
        say_progress(f"Downloading {Secrets.hide_in_urls(url)}, which its server gives only whole")
        decoded = suffix_of(url) not in COMPRESSIONS
        return self.copy(url, lambda copy: http.download(url, copy, decoded=decoded))

    def _checked(self, found: FoundFiles) -> list[InputFile]:
        self.skipped += found.skipped
        refuse_local_tables(found.top, found.files)
        files = (self._describe(path, found.depth_of(path)) for path in sorted(found.files))
        return self._outputs.checked_below(found.top, files, found.marked, found.is_wanted)

    def _add_to_count(self, files: int) -> None:
        self._count += files
        if self._count > LIMITS.input_files:
            raise InvalidRequest(
                f"a job may have at most {LIMITS.input_files:,} input files. Join some"
            )

    def _describe(self, source: str, depth: int = 0) -> InputFile:
        self._add_to_count(1)
        status = os.lstat(source)
        if is_link := stat.S_ISLNK(status.st_mode):
            status = os.stat(source)
        if not stat.S_ISREG(status.st_mode):
            raise InvalidRequest(
                f"the input {source} is not a regular file. Move it out of the way"
            )
        if not os.access(source, os.R_OK):
            raise InvalidRequest(f"the input {source} may not be read. Check its permissions")
        if status.st_size == 0:
            with open(source, "rb") as stream:  # files in /proc, for one, claim to be empty
                if stream.peek(1):
                    return replace(self.copy(source, _copying(stream)), depth=depth)
        folder, slash, name = source.rpartition("/")
        path = os.path.realpath(source) if is_link else self._real_folder(folder + slash) + name
        version = version_of(status)
        self._local[path] = version, status.st_dev
        return InputFile(source, path, status.st_size, version, depth=depth)

    def copy(self, source: str, fill: Callable[[IO[bytes]], None]) -> InputFile:
        """Copy a stream. The copy has no version, so it is uploaded, and outlives this client."""
        descriptor, path = tempfile.mkstemp(dir=self._scratch)
        with open(descriptor, "wb") as copy:
            fill(copy)
            self._local[path] = "", 0
            return InputFile(source, path, copy.tell(), "")


def as_named_from(folder: str, given: str) -> str:
    """Return the path or URL that `given` means to someone whose working folder is `folder`."""
    if upload := WebUpload.parse(given):
        return upload.path_in(folder)
    given = without_file_scheme(given)
    if is_url(given):
        return given
    inside = os.path.join(folder, given)
    return inside if os.path.lexists(inside) else os.path.join(folder, os.path.expanduser(given))


def _with_advice(problem: str, given: str) -> str:
    start = "" if os.path.isabs(given) else f"; relative ones start from {os.getcwd()}"
    return f"{problem}. Check the path{start}"


def _copying(stream: IO[bytes]) -> Callable[[IO[bytes]], None]:
    return lambda copy: shutil.copyfileobj(stream, copy)
