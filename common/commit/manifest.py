"""`_SUCCESS`, the manifest that lists the parts of an output folder."""

import json
import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from cartwheel.common.storage import object_store
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, Part
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.redaction import Secrets

MANIFEST = "_SUCCESS"
MANIFEST_VERSION = 1
# On an object store, such a part belongs to the output only if the manifest lists it.
PART_OF_A_JOB = re.compile(rf"(?:.*/)?part-\d+-{JOB_ID}\.[\w.]+")
_OUR_BEGINNING = re.compile(rb'\{\s*"version":\s*\d+,\s*"job_id"')


class UnusableManifest(ValueError):
    """Cartwheel wrote the manifest, but it cannot be used. The message follows its path."""


class Manifest(NamedTuple):
    """`format` is without its compression. `parts` has the size and checksum for each path."""

    job: str
    format: str
    outputs: tuple[str, ...]
    parts: dict[str, tuple[int, int]]
    columns: tuple[str, ...] = ()

    def paths(self) -> set[str]:
        """Return all that belongs to the output, with a / after each folder."""
        inner = (f"{output}/{name}" for output in self.outputs for name in ("", MANIFEST))
        return {MANIFEST, *inner, *self.parts}


def lay_out(
    request: CommitRequest, job: str, suffix: str, name_of: Callable[[int], str]
) -> tuple[dict[str, Part], dict[str, bytes]]:
    """Return the parts and the manifests, by their paths in the folder, the top manifest first.

    Named outputs each get a sub-folder with a manifest, and the top one lists them all.
    """
    parts: dict[str, Part] = {}
    bodies: dict[str, dict[str, Any]] = {MANIFEST: {}}
    for output in request.outputs:
        own = {name_of(number): part for number, part in enumerate(output.parts)}
        folder = f"{output.name}/" if output.name else ""
        bodies[folder + MANIFEST] = {"columns": output.columns, "parts": _entries(own)}
        parts |= {folder + name: part for name, part in own.items()}
    if names := [output.name for output in request.outputs if output.name]:
        bodies[MANIFEST] = {"outputs": names, "parts": _entries(parts)}
    head = {"version": MANIFEST_VERSION, "job_id": job, "format": suffix}
    texts = {path: json.dumps(head | body, indent=1) + "\n" for path, body in bodies.items()}
    return parts, {path: text.encode() for path, text in texts.items()}


def _entries(parts: dict[str, Part]) -> list[dict[str, object]]:
    return [
        {"name": name, "rows": part.rows, "bytes": part.size, "crc32": part.checksum}
        for name, part in parts.items()
    ]


def parse_manifest(data: bytes) -> Manifest | None:
    """Return None for another tool's `_SUCCESS`. Raises UnusableManifest."""
    try:
        fields = json.loads(data)
        version, job = fields["version"], str(fields["job_id"])
        if version == MANIFEST_VERSION:
            parts = {str(p["name"]): (int(p["bytes"]), int(p["crc32"])) for p in fields["parts"]}
            format = fields["format"].partition(".")[0]
            outputs, columns = (tuple(fields.get(name) or ()) for name in ("outputs", "columns"))
            return Manifest(job, format, outputs, parts, columns)
        problem = f"has version {version}, and this Cartwheel reads {MANIFEST_VERSION}"
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        problem = "is damaged"
    if _OUR_BEGINNING.match(data):
        raise UnusableManifest(problem)
    return None


def read_manifest(path: str) -> Manifest | None:
    """Return the manifest at a path or a URL, or None if there is none. Raises UnusableManifest."""
    try:
        return parse_manifest(object_store.read(path) if is_url(path) else Path(path).read_bytes())
    except (FileNotFoundError, IsADirectoryError):
        return None


def listed_among(folder: str, paths: Iterable[str]) -> set[str]:
    """Return all that the manifests among a folder's paths list, with a / after each sub-folder.

    Each manifest counts, since another job may have replaced or added one of the outputs inside.
    Raises InvalidRequest if one is ours but cannot be used.
    """
    listed: set[str] = set()
    for path in paths:
        if posixpath.basename(path) != MANIFEST:
            continue
        inner = path.removesuffix(MANIFEST)
        try:
            manifest = read_manifest(f"{folder}/{path}")
        except UnusableManifest as problem:
            raise InvalidRequest(
                f"{Secrets.hide_in_urls(folder)}/{path} {problem}, so nothing in its folder is "
                "replaced. Delete that output, or choose another"
            ) from None
        if manifest:
            listed.update(inner + own for own in manifest.paths())
            listed.update(inner[: slash.end()] for slash in re.finditer("/", inner))
    return listed


def outputs_among(paths: Iterable[str]) -> set[str]:
    """Return the sub-folders that have files."""
    return {posixpath.dirname(path) for path in paths if not path.endswith("/")} - {""}
