"""`_SUCCESS`, the manifest that lists the parts of an output folder."""

import io
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from cartwheel.common.storage import object_store
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, OutputParts, Part
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.outputs import STAGING_PREFIX
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.redaction import Secrets

MANIFEST = "_SUCCESS"
MANIFEST_VERSION = 1
# On an object store, such a part belongs to the output only if the manifest lists it.
PART_OF_A_JOB = re.compile(rf"(?:.*/)?part-\d+-{JOB_ID}\.[\w.]+")
# Holds the mark that an output on an object store has while it gets its files. It is a folder,
# so that a reader finds the mark without listing the output.
UNFINISHED = f"{STAGING_PREFIX}unfinished"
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

    def paths(self) -> dict[str, str]:
        """Return all that belongs to it, each with its named output or "". Folders end in /."""
        inner = (f"{output}/{MANIFEST}" for output in self.outputs)
        paths = {MANIFEST: ""}
        for path in (*inner, *self.parts):
            paths[path] = path.partition("/")[0] if self.outputs else ""
        return paths | _folders_of(paths)


class _Listed(Protocol):
    """A file that a manifest lists."""

    @property
    def rows(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def checksum(self) -> int: ...


Listed = TypeVar("Listed", bound=_Listed)


def lay_out(
    request: CommitRequest,
    job: str,
    suffix: str,
    files_of: Callable[[OutputParts], dict[str, Listed]],
) -> tuple[dict[str, Listed], dict[str, bytes]]:
    """Return the files and the manifests, by their paths in the folder, the top manifest first.

    Named outputs each get a sub-folder with a manifest, and the top one lists them all.
    """
    head = {"version": MANIFEST_VERSION, "job_id": job, "format": suffix}
    files: dict[str, Listed] = {}
    manifests = {MANIFEST: b""}
    for output in request.outputs:
        own = files_of(output)
        folder = f"{output.name}/" if output.name else ""
        manifests[folder + MANIFEST] = _encoded({**head, "columns": output.columns}, own)
        files.update((folder + name, file) for name, file in own.items())
    if names := [output.name for output in request.outputs if output.name]:
        manifests[MANIFEST] = _encoded({**head, "outputs": names}, files)
    return files, manifests


def numbered_parts(ending: str) -> Callable[[OutputParts], dict[str, Part]]:
    return lambda output: {f"part-{n:05}{ending}": part for n, part in enumerate(output.parts)}


def _encoded(head: Mapping[str, object], files: Mapping[str, _Listed]) -> bytes:
    """Write a line for each file. There may be a million, so they are never all objects at once."""
    text = io.BytesIO()
    text.write(json.dumps(head).removesuffix("}").encode() + b', "parts": [')
    for number, (name, file) in enumerate(files.items()):
        entry = {"name": name, "rows": file.rows, "bytes": file.size, "crc32": file.checksum}
        text.write((b",\n " if number else b"\n ") + json.dumps(entry).encode())
    text.write(b"\n]}\n")
    return text.getvalue()


def unfinished_manifest(job: str) -> bytes:
    """Return what stands in for a manifest while the job replaces the files that it listed."""
    return json.dumps({"version": MANIFEST_VERSION, "job_id": job, "unfinished": True}).encode()


def parse_manifest(data: bytes) -> Manifest | None:
    """Return None for another tool's `_SUCCESS`. Raises UnusableManifest."""
    try:
        fields = json.loads(data)
        version, job = fields["version"], str(fields["job_id"])
        if version != MANIFEST_VERSION:
            problem = f"has version {version}, and this Cartwheel reads {MANIFEST_VERSION}"
        elif fields.get("unfinished"):
            problem = f"says that job {job} is still putting its files there"
        else:
            parts = {str(p["name"]): (int(p["bytes"]), int(p["crc32"])) for p in fields["parts"]}
            format = fields["format"].partition(".")[0]
            outputs, columns = (tuple(fields.get(name) or ()) for name in ("outputs", "columns"))
            return Manifest(job, format, outputs, parts, columns)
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


def listed_among(folder: str, paths: Iterable[str]) -> dict[str, str]:
    """Return all that the manifests among a folder's paths list, as `Manifest.paths` does.

    Each manifest counts, since another job may have replaced or added one of the outputs inside.
    Raises InvalidRequest if one is ours but cannot be used.
    """
    listed: dict[str, str] = {}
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
            for own, output in manifest.paths().items():
                listed[inner + own] = (inner + output).rstrip("/")
            listed |= _folders_of([path])
    return listed


def _folders_of(paths: Iterable[str]) -> dict[str, str]:
    nearest = {path[: path.rfind("/") + 1] for path in paths}
    return {near[: slash.end()]: "" for near in nearest for slash in re.finditer("/", near)}


def outputs_among(listed: Mapping[str, str]) -> set[str]:
    """Return the named outputs that have files."""
    return {output for path, output in listed.items() if not path.endswith("/")} - {""}
