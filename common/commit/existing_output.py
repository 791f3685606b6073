"""What an existing folder holds, by its manifests."""

import posixpath
from collections.abc import Callable, Iterable
from contextlib import suppress

from cartwheel.common.commit.manifest import MANIFEST, read_manifest


def listed_among(names: Iterable[str], read: Callable[[str], bytes]) -> set[str]:
    """All that the manifests among these paths list, with a / after each folder.

    Each manifest counts, since another job may have replaced or added one of the outputs inside.
    """
    listed: set[str] = set()
    for name in names:
        if posixpath.basename(name) == MANIFEST:
            with suppress(FileNotFoundError):
                folder = name.removesuffix(MANIFEST)
                if own := read_manifest(read(name))[1]:
                    listed.update(folder + entry for entry in own)
                    listed.update(folder[: at + 1] for at, c in enumerate(folder) if c == "/")
    return listed


def outputs_among(names: Iterable[str]) -> set[str]:
    """The sub-folders that have files."""
    return {posixpath.dirname(name) for name in names if not name.endswith("/")} - {""}
