"""Pins requirements to what the client's own interpreter has installed."""

import importlib.metadata
import json
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from cartwheel.client.dependencies import requirements
from cartwheel.client.dependencies.index_config import local_path
from cartwheel.client.dependencies.lock_files import Pins


def installed_versions(wanted: list[str]) -> Pins:
    """A library's pickled objects may not load in another version of it, or of what it needs."""
    pins, seen = (
        Pins("Each is held at the version installed here, unless you ask for another"),
        set(),
    )
    pending = list(map(requirements.parse_requirement, wanted))
    for requirement in pending:
        if (name := canonicalize_name(requirement.name)) in seen or name == "cartwheel":
            continue
        seen.add(name)
        with suppress(importlib.metadata.PackageNotFoundError):
            installed = importlib.metadata.distribution(name)
            version = installed.version.partition("+")[0]
            if requirement.url or not requirement.specifier.contains(version, prereleases=True):
                continue
            pins.versions.append(
                f"{name} @ {url}" if (url := _origin(installed)) else f"{name}=={version}"
            )
            for need in map(requirements.parse_requirement, installed.requires or ()):
                extras = ({"extra": extra} for extra in ("", *requirement.extras))
                pending += [need] * (not need.marker or any(map(need.marker.evaluate, extras)))
    return pins


def _origin(installed: importlib.metadata.Distribution) -> str | None:
    """Where it came from, if not from an index, which may have a stranger's package of its name."""
    if not (origin := json.loads(installed.read_text("direct_url.json") or "{}")):
        return None
    path = local_path(origin["url"], Path.cwd())
    if path and not path.exists():
        return None  # conda records the folder on its own build machine
    vcs, folder = origin.get("vcs_info"), origin.get("subdirectory")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return url + f"#subdirectory={folder}" * bool(folder)
