"""Reads lock files as pins, which then bind the resolver.

As pins they work with the user's own index, and with a dependency that was added since locking.
We read them ourselves because `uv export` takes only uv.lock, and `packaging.pylock` only
pylock.toml.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from packaging.utils import canonicalize_name

from cartwheel.client.dependencies.toml import Table, read_toml
from cartwheel.model.errors import InvalidRequest

LOCK_NAMES = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock")


@dataclass
class Pins:
    # Says what fixed the versions, for an error.
    origin: str = ""
    versions: list[str] = field(default_factory=list)
    # For each git dependency: its name, the extras that the lock has, and its URL
    commits: list[tuple[str, list[str], str]] = field(default_factory=list)
    # The SHA-256s that each package's files may have
    hashes: dict[str, list[str]] = field(default_factory=dict)


def direct_url(url: str, source: Table) -> str:
    """Return the URL for a requirement, with the source's subdirectory if it has one."""
    folder = source.get("subdirectory")
    return f"{url}#subdirectory={folder}" if folder else url


def sha256s_in(entry: object) -> list[str]:
    """Find an entry's hashes. Each format keeps them in another place, but writes them alike."""
    return sorted(set(re.findall(r"sha256(?::|': ')([0-9a-f]{64})", str(entry))))


def pins_in(lock: Path) -> Pins:
    document = read_toml(lock)
    pins = Pins(f"{lock.name} fixes the versions, so lock again if the requirements have changed")
    try:
        entries = document.get("package") or document.get("packages", [])
        entries = _without_groups(entries) if document.get("conflicts") else entries
        entries = [entry for entry in entries if not _is_local(entry)]
        versions = Counter(name for name, _ in {(e["name"], e.get("version")) for e in entries})
        for entry in entries:
            name = canonicalize_name(entry["name"])
            marker = _marker(entry) if versions[entry["name"]] > 1 else ""
            if commit := _commit(entry):
                extras = list(entry.get("optional-dependencies", ()))
                pins.commits.append((name, extras, commit + marker))
            elif "version" in entry:
                pins.versions.append(f"{name}=={entry['version']}{marker}")
            pins.hashes.setdefault(name, []).extend(sha256s_in(entry))
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidRequest(
            f"{lock} is not a lock file that can be read ({error!r}). Lock again"
        ) from None
    return pins


def _without_groups(entries: list[Table]) -> list[Table]:
    """Keep what a project itself needs: uv may lock clashing versions for groups and extras."""
    reached: list[Table] = []
    needs = [need for entry in filter(_is_local, entries) for need in entry.get("dependencies", ())]
    for need in needs:  # which grows as it is read
        for entry in entries:
            version = entry.get("version")
            if (entry["name"], version) != (need["name"], need.get("version", version)):
                continue
            if entry not in reached:
                reached.append(entry)
            further = list(entry.get("dependencies", ()))
            for extra in need.get("extra", ()):
                further += entry.get("optional-dependencies", {}).get(extra, ())
            needs += [more for more in further if more not in needs]
    return reached


def _is_local(entry: Table) -> bool:
    """Return whether it is a local project, whose version may change with any edit."""
    source = entry.get("source", {})
    keys = {"editable", "directory", "virtual", "path"} & {*entry, *source}
    return bool(keys) or source.get("type") == "directory"


def _marker(entry: Table) -> str:
    markers = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or []
    if isinstance(markers, dict):  # Poetry's, by dependency group
        markers = markers.get("main", [])
    either = " or ".join(f"({one})" for one in ([markers] if isinstance(markers, str) else markers))
    return f" ; {either}" if either else ""


def _commit(entry: Table) -> str | None:
    """Return the URL of a git dependency at its locked commit."""
    match entry:
        case {"source": {"git": address}}:  # uv
            parts = urlsplit(address)
            url = parts._replace(query="", fragment="").geturl()
            return direct_url(f"git+{url}@{parts.fragment}", dict(parse_qsl(parts.query)))
        case {"vcs": git}:  # pylock.toml
            return direct_url(f"git+{git['url']}@{git['commit-id']}", git)
        case {"source": {"type": "git"} as git}:  # Poetry
            return direct_url(f"git+{git['url']}@{git['resolved_reference']}", git)
        case {"git": url}:  # PDM
            return direct_url(f"git+{url}@{entry['revision']}", entry)
    return None
