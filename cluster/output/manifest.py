"""`_SUCCESS`: the list of a folder's parts."""

import json
import re
from collections.abc import Callable
from typing import Any

from cartwheel.model.delivery import Delivery, Part
from cartwheel.model.request import JOB_ID

MANIFEST = "_SUCCESS"
MANIFEST_VERSION = 1
# On an object store, such a part belongs to the output only if the manifest lists it.
PART_OF_A_JOB = re.compile(rf"(?:.*/)?part-\d+-{JOB_ID}\.[\w.]+")


def lay_out(
    delivery: Delivery, job: str, suffix: str, name_of: Callable[[int], str]
) -> tuple[dict[str, Part], dict[str, bytes]]:
    """The parts and the manifests, by their paths in the folder. The top manifest comes first.

    Named outputs each get a sub-folder with a manifest, and the top one lists them all.
    """
    parts: dict[str, Part] = {}
    contents: dict[str, dict[str, Any]] = {MANIFEST: {}}
    for output in delivery.outputs:
        own = {name_of(number): part for number, part in enumerate(output.parts)}
        folder = f"{output.name}/" if output.name else ""
        contents[folder + MANIFEST] = {"columns": output.columns, "parts": _entries(own)}
        parts |= {folder + name: part for name, part in own.items()}
    if names := [output.name for output in delivery.outputs if output.name]:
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
