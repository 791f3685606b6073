"""The tables that cannot be read without the files that their tools keep beside the data."""

import os
import re
from collections.abc import Callable, Iterable, Iterator

from cartwheel.model.errors import InvalidRequest

DELTA_LOG = "_delta_log"

# The names in a folder, or None if there is no such folder
Listing = Callable[[str], Iterable[str] | None]

_ICEBERG_SNAPSHOT = re.compile(r"(v\d+|\d+-.+)(\.gz)?\.metadata\.json(\.gz)?")


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that a path is in, the nearest first."""
    while (folder := os.path.dirname(path)) != path:
        yield folder
        path = folder


def folders_between(top: str, files: Iterable[str]) -> set[str]:
    """Return `top`, and the folders below it that these files are in."""
    nearest = set(map(os.path.dirname, files))
    folders = {folder for near in nearest for folder in (near, *folders_above(near))}
    return {top} | {folder for folder in folders if len(folder) > len(top)}


def possible_tables_above(folder: str) -> Iterator[str]:
    """Yield the parents of partition folders, and of Iceberg's `data`, above a folder."""
    while re.search(r"[^/]/(data|[^/]+=[^/]*)$", folder):
        folder = os.path.dirname(folder)
        yield folder


def refuse_tables(folders: Iterable[str], names_in: Listing) -> None:
    for folder in sorted(folders):
        if kind := _kind_of_table(folder, names_in):
            raise InvalidRequest(
                f"{folder or '.'} is {kind} table. Only its log says which of its files and rows "
                "count, and Cartwheel does not read that. Export it as plain Parquet"
            )


def _kind_of_table(folder: str, names_in: Listing) -> str | None:
    if names_in(os.path.join(folder, DELTA_LOG)) is not None:
        return "a Delta"
    if names_in(os.path.join(folder, ".hoodie")) is not None:
        return "a Hudi"
    if any(map(_ICEBERG_SNAPSHOT.fullmatch, names_in(os.path.join(folder, "metadata")) or ())):
        return "an Iceberg"
    return None
