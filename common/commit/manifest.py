"""`_SUCCESS`: the list of a folder's parts."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from cartwheel.model.execution.commit import CommitRequest, Part
from cartwheel.model.job.request import JOB_ID

MANIFEST = "_SUCCESS"
MANIFEST_VERSION = 1
# On an object store, such a part belongs to the output only if the manifest lists it.
PART_OF_A_JOB = re.compile(rf"(?:.*/)?part-\d+-{JOB_ID}\.[\w.]+")
_OUR_BEGINNING = re.compile(rb'\{\s*"version":\s*\d+,\s*"job_id"')


class Contents(NamedTuple):
    """`format` is without its compression. `parts` has the size and checksum for each path."""

    job: str
    format: str
    outputs: tuple[str, ...]
    parts: dict[str, tuple[int, int]]


def lay_out(
    request: CommitRequest, job: str, suffix: str, name_of: Callable[[int], str]
) -> tuple[dict[str, Part], dict[str, bytes]]:
    """The parts and the manifests, by their paths in the folder. The top manifest comes first.

    Named outputs each get a sub-folder with a manifest, and the top one lists them all.
    """
    parts: dict[str, Part] = {}
    contents: dict[str, dict[str, Any]] = {MANIFEST: {}}
    for output in request.outputs:
        own = {name_of(number): part for number, part in enumerate(output.parts)}
        folder = f"{output.name}/" if output.name else ""
        contents[folder + MANIFEST] = {"columns": output.columns, "parts": _entries(own)}
        parts |= {folder + name: part for name, part in own.items()}
    if names := [output.name for output in request.outputs if output.name]:
        contents[MANIFEST] = {"outputs": names, "parts": _entries(parts)}
    head = {"version": MANIFEST_VERSION, "job_id": job, "format": suffix}
    texts = {path: json.dumps(head | body, indent=1) + "\n" for path, body in contents.items()}
    return parts, {path: text.encode() for path, text in texts.items()}


def _entries(parts: dict[str, Part]) -> list[dict[str, object]]:
    return [
        {"name": name, "rows": part.rows, "bytes": part.size, "crc32": part.checksum}
        for name, part in parts.items()
    ]


def read_manifest(data: bytes) -> tuple[str | None, set[str]]:
    """Its job, and all that it lists, with a / after each folder. Another tool's lists nothing."""
    try:
        manifest = json.loads(data)
        folders = [
            f"{name}/{inner}" for name in manifest.get("outputs", ()) for inner in ("", MANIFEST)
        ]
        parts = (str(part["name"]) for part in manifest["parts"])
        return manifest["job_id"], {MANIFEST, *folders, *parts}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None, set()


def contents_of(data: bytes) -> Contents | None:
    """None for another tool's. Raises ValueError for one of ours that cannot be used."""
    try:
        manifest = json.loads(data)
        version, job = manifest["version"], str(manifest["job_id"])
        if version == MANIFEST_VERSION:
            parts = {p["name"]: (int(p["bytes"]), int(p["crc32"])) for p in manifest["parts"]}
            outputs = tuple(manifest.get("outputs", ()))
            return Contents(job, manifest["format"].partition(".")[0], outputs, parts)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        if _OUR_BEGINNING.match(data):
            raise ValueError("is damaged") from None
        return None
    if _OUR_BEGINNING.match(data):
        raise ValueError(f"has version {version}, and this Cartwheel reads {MANIFEST_VERSION}")
    return None
