"""The tables that cannot be read without the files that their tools keep beside the data."""

import os
import re
from collections.abc import Iterable, Iterator

from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.table_logs import Listing, table_problem


def folders_above(path: str) -> Iterator[str]:
    """Yield the folders that a path is in, the nearest first."""
    while (folder := os.path.dirname(path)) != path:
        yield folder
        path = folder


def folders_between(top: str, files: Iterable[str]) -> set[str]:
    """Return `top`, and the folders below it that these files are in."""
    # Many files share a folder, and slicing is far quicker than `dirname`.
    nearest = set(map(os.path.dirname, {file[: file.rfind("/") + 1] for file in files}))
    folders = {folder for near in nearest for folder in (near, *folders_above(near))}
    return {top} | {folder for folder in folders if len(folder) > len(top)}


def possible_tables_above(folder: str) -> Iterator[str]:
    """Yield the parents of partition folders, and of Iceberg's `data`, above a folder."""
    while re.search(r"[^/]/(data|[^/]+=[^/]*)$", folder):
        folder = os.path.dirname(folder)
        yield folder


def refuse_tables(folders: Iterable[str], names_in: Listing) -> None:
    for folder in sorted(folders):
        if problem := table_problem(folder, names_in):
            raise InvalidRequest(f"{folder or '.'} {problem}")
