"""Lists the files that an fsspec URL names."""

import posixpath
import re
from collections.abc import Callable

from cartwheel.cluster import remote
from cartwheel.cluster.output.manifest import MANIFEST, PART_OF_A_JOB, read_manifest
from cartwheel.model.failures import Refused
from cartwheel.model.files import InputFile


def files_at(url: str, is_skipped: Callable[[str], bool], skipped: list[str]) -> list[InputFile]:
    """As on a disk, a name that exists is never a pattern."""
    entry = None if url.endswith("/") else remote.stat(url)
    folder, pattern = url.rstrip("/"), "**"
    # Some tools mark a folder by an empty object of its name.
    found = {} if entry and entry.size else remote.files_under(folder)
    if entry and not found:
        return [InputFile(url, url, *entry)]
    names = list(found)
    if not found and re.search(r"[*?[]", folder):
        folder, pattern, found = _split_pattern(folder)
        matches = remote.matcher(pattern).match
        names = [name for name in found if any(map(matches, _with_parents(name)))]
    withdrawn = _withdrawn_parts(folder, names, set(found))
    kept = []
    for name in names:
        hidden = [p for p in _with_parents(name) if is_skipped(posixpath.basename(p))]
        asked_for = [part for part in pattern.split("/") if is_skipped(part)]
        if len(hidden) > len(asked_for) or name in withdrawn:
            skipped.append(f"{folder}/{[name, *hidden][-1]}")
        else:
            kept.append(InputFile(f"{folder}/{name}", f"{folder}/{name}", *found[name]))
    if not kept:
        raise Refused(f"there is no input file at {url}. Check the URL")
    return kept


def _split_pattern(url: str) -> tuple[str, str, dict[str, remote.Entry]]:
    """The deepest folder on its way that exists, the rest of it, and that folder's files."""
    folder = url
    while "/" in folder.partition("://")[2]:
        folder = folder.rpartition("/")[0]
        if (found := remote.files_under(folder)) or not re.search(r"[*?[]", folder):
            return folder, url[len(folder) + 1 :], found
    return folder, "", {}


def _with_parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


def _withdrawn_parts(folder: str, names: list[str], everything: set[str]) -> set[str]:
    """The parts in a job's output that no manifest lists: not published yet, or replaced."""
    parts = {name for name in names if PART_OF_A_JOB.fullmatch(name)}
    for inner in {posixpath.dirname(name) for name in parts}:
        if (manifest := posixpath.join(inner, MANIFEST)) in everything:
            listed = read_manifest(remote.read(f"{folder}/{manifest}"))[1]
            parts -= {posixpath.join(inner, name) for name in listed}
        else:
            raise Refused(
                f"{posixpath.join(folder, inner)} has a job's parts but no {MANIFEST}, so they may "
                "not be whole. Wait for that job, or copy its manifest too, or name the files"
            )
    return parts
