"""Reads lock files as pins, which then bind the resolver.

As pins they work with the user's own index, and with a dependency that was added since locking.
"""

import re
import tomllib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import parse_qs, urlsplit

from packaging.utils import canonicalize_name

from cartwheel.model.errors import InvalidRequest

LOCK_NAMES = ("uv.lock", "pylock.toml", "poetry.lock", "pdm.lock")

_KINDS: dict[type, str] = {dict: "a table", list: "a list", str: "in quotes", bool: "true or false"}

T = TypeVar("T")


@dataclass
class Pins:
    """`origin` says what fixed them, for an error. `hashes` are the SHA-256s of each package.

    `commits` give each git dependency's name, the extras that the lock has, and its URL.
    """

    origin: str = ""
    versions: list[str] = field(default_factory=list)
    commits: list[tuple[str, list[str], str]] = field(default_factory=list)
    hashes: dict[str, list[str]] = field(default_factory=dict)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InvalidRequest(f"{path} is not valid TOML ({error}). Fix it and run again") from None


def setting(table: dict[str, Any], path: str, default: T) -> T:
    """The value at a dotted path. It must be of the default's type."""
    name, _, rest = path.partition(".")
    expected: type = dict if rest else type(default)
    if name not in table:
        return default
    if not isinstance(table[name], expected):
        raise InvalidRequest(
            f"the plugin's setting {name} must be {_KINDS[expected]}, not {table[name]!r}"
        )
    return setting(table[name], rest, default) if rest else cast(T, table[name])


def sha256s_in(entry: object) -> list[str]:
    """Each format keeps them in another place, but all write them alike."""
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
                pins.commits.append(
                    (name, list(entry.get("optional-dependencies", ())), commit + marker)
                )
            elif "version" in entry:
                pins.versions.append(f"{name}=={entry['version']}{marker}")
            pins.hashes.setdefault(name, []).extend(sha256s_in(entry))
    except (KeyError, TypeError, AttributeError) as error:
        raise InvalidRequest(
            f"{lock} is not a lock file that can be read ({error!r}). Lock again"
        ) from None
    return pins


def _without_groups(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """uv may lock clashing versions for a project's groups and extras, which a job does not use."""
    reached: list[dict[str, Any]] = []
    needs = [need for entry in filter(_is_local, entries) for need in entry.get("dependencies", ())]
    for need in needs:
        for entry in entries:
            version = entry.get("version")
            if (entry["name"], version) == (need["name"], need.get("version", version)):
                reached += [entry] * (entry not in reached)
                extras = [
                    entry.get("optional-dependencies", {}).get(e, []) for e in need.get("extra", ())
                ]
                needs += [
                    more for more in sum(extras, entry.get("dependencies", [])) if more not in needs
                ]
    return reached


def _is_local(entry: dict[str, Any]) -> bool:
    """A local project's version may change with any edit."""
    source = entry.get("source", {})
    markers = {"editable", "directory", "virtual", "path"} & {*entry, *source}
    return bool(markers) or source.get("type") == "directory"


def _marker(entry: dict[str, Any]) -> str:
    markers = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or []
    if isinstance(markers, dict):  # Poetry's, by dependency group
        markers = markers.get("main", [])
    either = " or ".join(f"({one})" for one in ([markers] if isinstance(markers, str) else markers))
    return either and f" ; {either}"


def _commit(entry: dict[str, Any]) -> str | None:
    source = entry.get("source", {})
    if "git" in source:
        parts = urlsplit(source["git"])
        url, commit = parts._replace(query="", fragment="").geturl(), parts.fragment
        folder = parse_qs(parts.query).get("subdirectory", [""])[0]
    elif vcs := entry.get("vcs"):
        url, commit, folder = vcs["url"], vcs["commit-id"], vcs.get("subdirectory")
    elif source.get("type") == "git":
        url, commit, folder = (
            source["url"],
            source["resolved_reference"],
            source.get("subdirectory"),
        )
    elif "git" in entry:
        url, commit, folder = entry["git"], entry["revision"], entry.get("subdirectory")
    else:
        return None
    return f"git+{url}@{commit}" + f"#subdirectory={folder}" * bool(folder)
