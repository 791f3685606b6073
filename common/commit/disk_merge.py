"""Moves a draft's partitions into a table on a disk, beside those that stay.

The table's other files are not touched. Even a new link would make one look changed to a job that
reads it. Every step may be repeated, by several processes at once, since each name is a job's own.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from cartwheel.common.commit.disk_files import sync_all
from cartwheel.common.storage.local_files import sync


def note_merge(
    note: Path, parts: Iterable[str], manifests: Iterable[str], replaced: Iterable[str]
) -> None:
    """Write down the paths that `merge` is to move in and delete. The top manifest is first."""
    note.write_text(json.dumps([list(parts), list(manifests), list(replaced)]))
    sync(note)
    sync(note.parent)


def merge(note: Path, source: Path, table: Path) -> None:
    """The manifests change once the new parts are all there, and the old parts go after that."""
    parts, manifests, replaced = json.loads(note.read_text())
    for names in (parts, manifests[::-1]):
        for name in names:
            _move(source / name, table / name)
        sync_all(table, _folders_above(names))
    for name in replaced:
        (table / name).unlink(missing_ok=True)
    sync_all(table, _folders_above(replaced))


def _move(source: Path, target: Path) -> None:
    try:
        if source.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
    except FileNotFoundError:
        if source.exists():  # or else another has just moved it
            raise


def _folders_above(names: Iterable[str]) -> list[str]:
    folders: set[str] = set()
    for name in names:
        while name and (name := os.path.dirname(name)) not in folders:
            folders.add(name)
    return sorted(folders)
