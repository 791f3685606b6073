"""`_SUCCESS`, the manifest that lists the parts of an output folder."""

import io
import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from cartwheel.common.storage import object_store
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.outputs import STAGING_PREFIX
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.redaction import Secrets

T = TypeVar("T")

MANIFEST = "_SUCCESS"
MANIFEST_VERSION = 1
# On an object store or in a table, such a part belongs to the output only if the manifest lists it.
PART_OF_A_JOB = re.compile(rf"(?:.*/)?part-\d+-({JOB_ID})\.[\w.]+")
# Holds the mark that an output on an object store has while it gets its files. It is a folder,
# so that a reader finds the mark without listing the output.
UNFINISHED = f"{STAGING_PREFIX}unfinished"
_OUR_BEGINNING = re.compile(rb'\{\s*"version":\s*\d+,\s*"job_id"')


class UnusableManifest(ValueError):
    """Cartwheel wrote the manifest, but it cannot be used. The message follows its path."""


class ListedPart(NamedTuple):
    size: int
    checksum: int
    rows: int


class Manifest(NamedTuple):
    """`parts` has the size and checksum for each path.

    That of a partitioned table also has each part's `rows`, and each output's schema, as the JSON
    of engine/tables/stored_schema.py gives it. `job` is the last one that wrote to the table.
    """

    job: str
    suffix: str
    outputs: tuple[str, ...]
    parts: dict[str, tuple[int, int]]
    columns: tuple[str, ...]
    partition_by: tuple[str, ...]
    schemas: dict[str, list[Any]]
    rows: dict[str, int]

    @property
    def format(self) -> str:
        return self.suffix.partition(".")[0]

    def parts_of(self, job: str) -> dict[str, tuple[int, int]]:
        """Return the parts that this job wrote."""
        if not self.partition_by:
            return self.parts if job == self.job else {}
        return {name: part for name, part in self.parts.items() if is_part_of(name, job)}

    def tells_of(self, job: str) -> bool:
        """Whether it is that job's or, in a table, has kept some of its parts."""
        return job == self.job or bool(self.parts_of(job))

    def has_all_of(self, job: str, partitions: int | None) -> bool:
        """Whether it still lists all that the job wrote: in a table, that many partitions."""
        if partitions is None or not self.partition_by:
            return job == self.job
        return len(set(map(posixpath.dirname, self.parts_of(job)))) == partitions

    def parts_below(self, output: str) -> dict[str, ListedPart]:
        """Return the parts of one of its tables, by their paths in that."""
        start = f"{output}/" if output else ""
        return {
            name[len(start) :]: ListedPart(*part, self.rows[name])
            for name, part in self.parts.items()
            if name.startswith(start)
        }

    def paths(self) -> dict[str, str]:
        """Return all that belongs to it, each with its named output or "". Folders end in /."""
        inner = (f"{output}/{MANIFEST}" for output in self.outputs)
        paths = {MANIFEST: ""}
        for path in (*inner, *self.parts):
            paths[path] = path.partition("/")[0] if self.outputs else ""
        return paths | _folders_of(paths)


class Contents(NamedTuple):
    """What a folder holds: its paths, as in `Manifest.paths`, and its manifests, by folder."""

    paths: dict[str, str]
    manifests: dict[str, Manifest]
    # Whether it is a table that also has other programs' hidden files, which must stay
    has_hidden: bool = False

    def among(self, names: Iterable[str]) -> "Contents":
        return self._replace(paths={name: self.paths.get(name, "") for name in names})

    @property
    def has_table(self) -> bool:
        return any(manifest.partition_by for manifest in self.manifests.values())


NOTHING = Contents({}, {})


class Listed(Protocol):
    """A file that a manifest lists."""

    @property
    def rows(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def checksum(self) -> int: ...


def is_part_of(name: str, job: str) -> bool:
    """Whether it is named as that job's part, as it is on an object store or in a table."""
    return f"-{job}." in name.rpartition("/")[2]


def job_of_part(name: str) -> str:
    return PART_OF_A_JOB.sub(r"\1", name)


def manifests_for(
    outputs: Mapping[str, Mapping[str, Listed]],
    request: CommitRequest,
    job: str,
    suffix: str,
    partition_by: tuple[str, ...] = (),
) -> dict[str, bytes]:
    """Return the manifests of these files, by their paths in the folder, the top one first.

    Named outputs each get a sub-folder with a manifest, and the top one lists them all.
    """
    head: dict[str, object] = {"version": MANIFEST_VERSION, "job_id": job, "format": suffix}
    schemas = {one.name: json.loads(one.schema) for one in request.outputs if partition_by}
    if partition_by:
        head["partition_by"] = partition_by
    manifests = {MANIFEST: b""}
    for output in request.outputs:
        own: dict[str, object] = {"columns": output.columns}
        if (schema := schemas.get(output.name)) is not None:
            own = {"columns": [n for n, _ in schema if n not in partition_by], "schema": schema}
        path = posixpath.join(output.name, MANIFEST)
        manifests[path] = _encoded(head | own, outputs[output.name])
    if names := [output.name for output in request.outputs if output.name]:
        top = head | {"outputs": names} | ({"schemas": schemas} if schemas else {})
        manifests[MANIFEST] = _encoded(top, by_path(outputs))
    return manifests


def by_path(outputs: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    """Return the files of all the outputs, by their paths in the job's folder."""
    return {
        f"{output}/{name}" if output else name: file
        for output, files in outputs.items()
        for name, file in files.items()
    }


def _encoded(head: Mapping[str, object], files: Mapping[str, Listed]) -> bytes:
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
            return _manifest_of(job, fields)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        problem = "is damaged"
    if _OUR_BEGINNING.match(data):
        raise UnusableManifest(problem)
    return None


def _manifest_of(job: str, fields: dict[str, Any]) -> Manifest:
    parts = {str(p["name"]): (int(p["bytes"]), int(p["crc32"])) for p in fields["parts"]}
    outputs, columns, partition_by = (
        tuple(fields.get(name) or ()) for name in ("outputs", "columns", "partition_by")
    )
    schemas, rows = {}, {}
    if partition_by:
        given = {name: fields["schemas"][name] for name in outputs} or {"": fields["schema"]}
        schemas = {name: [[str(n), dict(kind)] for n, kind in one] for name, one in given.items()}
        rows = {str(p["name"]): int(p["rows"]) for p in fields["parts"]}
    return Manifest(
        job, str(fields["format"]), outputs, parts, columns, partition_by, schemas, rows
    )


def read_manifest(path: str) -> Manifest | None:
    """Return the manifest at a path or a URL, or None if there is none. Raises UnusableManifest."""
    try:
        return parse_manifest(object_store.read(path) if is_url(path) else Path(path).read_bytes())
    except (FileNotFoundError, IsADirectoryError):
        return None


def listed_among(folder: str, paths: Iterable[str]) -> Contents:
    """Return all that the manifests among a folder's paths list.

    Each manifest counts, since another job may have replaced or added one of the outputs inside.
    Raises InvalidRequest if one is ours but cannot be used.
    """
    listed: dict[str, str] = {}
    manifests: dict[str, Manifest] = {}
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
            manifests[inner] = manifest
            for own, output in manifest.paths().items():
                listed[inner + own] = (inner + output).rstrip("/")
            listed |= _folders_of([path])
    return Contents(listed, manifests)


def _folders_of(paths: Iterable[str]) -> dict[str, str]:
    nearest = {path[: path.rfind("/") + 1] for path in paths}
    return {near[: slash.end()]: "" for near in nearest for slash in re.finditer("/", near)}


def outputs_among(listed: Mapping[str, str]) -> set[str]:
    """Return the named outputs that have files."""
    return {output for path, output in listed.items() if not path.endswith("/")} - {""}
