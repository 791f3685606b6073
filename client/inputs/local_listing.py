"""Finds the files that a folder or a glob names on this machine."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from cartwheel.client.inputs.bookkeeping import (
    folders_above,
    folders_between,
    possible_tables_above,
    refuse_tables,
)
from cartwheel.client.inputs.globs import has_magic, selects
from cartwheel.common.commit.manifest import MANIFEST
from cartwheel.model.job.inputs import is_bookkeeping, is_skipped
from cartwheel.model.job.table_logs import DELTA_LOG


@dataclass
class FoundFiles:
    """The files that were found below `top`. `marked` are the folders that have a _SUCCESS.

    A glob's `is_wanted` says whether it would have found a file that is not there.
    """

    top: str
    is_wanted: Callable[[str], bool] | None = None
    # Each once, as ** matches a folder and what is in it. In the order found, they sort quickly.
    files: dict[str, None] = field(default_factory=dict)
    marked: set[str] = field(default_factory=set)
    skipped: list[str] = field(default_factory=list)

    def depth_of(self, path: str) -> int:
        return path[len(self.top) :].lstrip("/").count("/")

    def walk(self, folder: str, above: tuple[str, ...] = ()) -> None:
        real = os.path.realpath(folder)
        if real in above:
            self.skipped.append(folder)  # a link back up the tree
            return
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        for entry in entries:
            if entry.name == MANIFEST:
                self.marked.add(os.path.dirname(entry.path))
            if is_skipped(entry.name):
                self.skipped.append(entry.path)
            elif entry.is_dir():
                self.walk(entry.path, (*above, real))
            else:
                self.files[entry.path] = None


def in_folder(folder: str) -> FoundFiles:
    found = FoundFiles(folder.rstrip("/") or "/")
    found.walk(found.top)
    return found


def matching(pattern: str) -> FoundFiles:
    def is_hidden(path: str) -> bool:
        return any(map(is_bookkeeping, set(Path(path).parts) - set(Path(pattern).parts)))

    def is_wanted(path: str) -> bool:
        # To `glob`, a ** beside other characters is a *.
        plain = re.sub(r"(?<=[^/])\*{2,}|\*{2,}(?=[^/])", "*", os.path.normpath(pattern))
        return selects(plain)(os.path.normpath(path))

    found = FoundFiles(next(way for way in folders_above(pattern) if not has_magic(way)), is_wanted)
    for match in glob.iglob(pattern, recursive=True):
        if is_hidden(match):
            found.skipped.append(match)
        elif os.path.isdir(match):
            found.walk(match)
        else:
            found.files[match] = None
    for way in folders_between(found.top, [pattern]):
        manifests = glob.iglob(os.path.join(way, MANIFEST), recursive=True)
        found.marked.update(f for f in map(os.path.dirname, manifests) if not is_hidden(f))
    return found


def is_covered(folder: str, names: Collection[str]) -> bool:
    """Whether the names leave out none of the folder's data."""
    there = _names_in(folder or ".")
    return there is not None and all(n in names or n == DELTA_LOG or is_skipped(n) for n in there)


def refuse_local_tables(top: str, files: Iterable[str]) -> None:
    above = possible_tables_above(os.path.realpath(top))
    refuse_tables(folders_between(top, files).union(above), _names_in)


def _names_in(folder: str) -> list[str] | None:
    with suppress(OSError):
        return os.listdir(folder)
    return None
