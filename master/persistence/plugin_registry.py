"""Keeps the published plugins. A version never changes, and its number is never used again.

Withdrawing one moves its record from plugins/ to withdrawn/. Its wheels stay in published-wheels/
until no other version has them, and no job that is under way or could be resumed.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import NamedTuple

import structlog

from cartwheel.common.storage.disk_cache import DIGEST
from cartwheel.common.storage.local_files import locked, private_folder
from cartwheel.master.persistence.store import Store
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import JobRequest
from cartwheel.model.reporting.history import decode_record
from cartwheel.model.reporting.registry import PLUGIN_NAME, PluginVersion

log = structlog.get_logger()

_WHEELS = "published-wheels"
# There while wheels may be left to free, so that no master need read every record to find out
_UNSWEPT = "withdrawn/_unswept"


class Freeing(NamedTuple):
    freed_bytes: int = 0
    # Why wheels of withdrawn versions are still kept, if any are
    kept_because: str = ""


class PluginRegistry:
    """`open_jobs` yields the request of each job that is under way or could be resumed."""

    def __init__(self, store: Store, open_jobs: Callable[[], Iterable[JobRequest]]) -> None:
        self._store = store
        self._files = store.files
        self._open_jobs = open_jobs

    def add(self, plugin: PluginVersion) -> PluginVersion:
        """Publish it. Without a version it gets the next number, unless it equals the latest."""
        for text in filter(None, (plugin.name, plugin.version)):
            is_reserved = text == "latest" or text.endswith((".py", ".whl"))
            if is_reserved or not re.fullmatch(PLUGIN_NAME, text):
                raise InvalidRequest(
                    f"{text!r} cannot be a name or a version. "
                    "Use lower-case letters, digits, _, - and ."
                )
        with self._changing():
            return self._add(plugin)

    def _add(self, plugin: PluginVersion) -> PluginVersion:
        withdrawn = self._listed("withdrawn", plugin.name)
        if plugin.version in withdrawn:
            raise InvalidRequest(
                f"{plugin.name}@{plugin.version} has been withdrawn, and a version is never used "
                "again. Choose another"
            )
        earlier = self._records(plugin.name, self._offered(plugin.name))
        rivals = (
            [p for p in earlier if p.version == plugin.version] if plugin.version else earlier[:1]
        )
        if rivals and rivals[0].environment == plugin.environment:
            return rivals[0]
        taken = [*withdrawn, *(other.version for other in earlier)]
        last = max(map(int, filter(str.isdecimal, taken)), default=0)
        plugin = replace(plugin, version=plugin.version or str(last + 1))
        self._mirror(plugin)
        try:
            record = _record_name("plugins", plugin.name, plugin.version)
            self._files.write(record, wire.encode(plugin), replace=False)
        except FileExistsError:
            raise InvalidRequest(
                f"{plugin.name}@{plugin.version} is published already, with other code. "
                "Choose another version"
            ) from None
        return plugin

    def find(self, wanted: str, resuming: str = "") -> PluginVersion:
        """Return the plugin NAME or NAME@VERSION, and put its wheels in the cache.

        A job that is `resuming` may still have its own version, and so never falls to an older.
        """
        name, version = _split(wanted)
        offered = self._offered(name)
        is_latest = version in ("", "latest")
        found = self._records(name, offered if is_latest else {version}.intersection(offered))
        own_name, own = _split(resuming)
        if own_name == name and (is_latest or version == own) and self.is_withdrawn(resuming):
            found += self._records(name, [own], "withdrawn")
        if not found:
            raise self._not_found(wanted)
        plugin = max(found, key=lambda plugin: plugin.at)
        self._mirror(plugin)
        return _among(offered, plugin)

    def latest(self) -> tuple[PluginVersion, ...]:
        """Return each plugin's latest version. One that cannot be read is left out."""
        found: list[PluginVersion] = []
        for name in self._files.sizes("plugins"):
            try:
                offered = self._offered(name)
                found += [_among(offered, plugin) for plugin in self._records(name, offered)[:1]]
            except InvalidRequest as refusal:
                log.warning("plugin not listed", why=str(refusal))
        return tuple(found)

    def is_withdrawn(self, named: str) -> bool:
        name, version = _split(named)
        return version in self._listed("withdrawn", name)

    def withdraw(self, named: str) -> Freeing:
        """Withdraw NAME@VERSION, even if it cannot be read. This may be repeated."""
        name, version = _split(named)
        with self._changing():
            offered = self._offered(name)
            if offered and version in ("", "latest"):
                raise InvalidRequest(
                    f"name the version to withdraw, as in {name}@{offered[0]}. "
                    f"It has: {_some(offered)}"
                )
            if version not in offered and not self.is_withdrawn(named):
                raise self._not_found(named)
            self._files.write(_UNSWEPT, b"")
            if version in offered:
                record = self._files.read(_record_name("plugins", name, version))
                self._files.write(_record_name("withdrawn", name, version), record)
            self._files.remove(_record_name("plugins", name, version))
            return self._free_wheels()

    def tidy(self) -> None:
        """Free the wheels that were kept for jobs, once those are over."""
        with suppress(FileNotFoundError):
            self._files.read(_UNSWEPT)
            with self._changing():
                self._free_wheels()

    def _free_wheels(self) -> Freeing:
        stored = {name for name in self._files.sizes(_WHEELS) if re.fullmatch(DIGEST, name)}
        try:
            unused = stored - _digests(self._all_offered())
            holders = list(self._jobs_holding(unused)) if unused else []
        except InvalidRequest as unreadable:
            return Freeing(0, f"it is not known what else uses them: {unreadable}")
        freed = 0
        for digest in unused.difference(*(held for _, held in holders)):
            freed += sum(self._files.sizes(f"{_WHEELS}/{digest}").values())
            self._files.remove(f"{_WHEELS}/{digest}")
        if holders:
            jobs = _some([job for job, _ in holders])
            return Freeing(freed, f"these jobs are under way or could be resumed: {jobs}")
        self._files.remove(_UNSWEPT)
        return Freeing(freed)

    def _jobs_holding(self, digests: set[str]) -> Iterator[tuple[str, set[str]]]:
        """Yield each open job whose plugin has some of these wheels, and which."""
        for job in self._open_jobs():
            if job.origin.plugin and job.origin.version:
                own = self._records(job.origin.plugin, [job.origin.version], "withdrawn")
                if held := digests & _digests(own):
                    yield job.id, held

    def _changing(self) -> AbstractContextManager[None]:
        """Keep the wheels of a version that is still being published from being freed.

        A folder may have the masters of several `local` clusters. A store at a URL has one leader.
        """
        return locked(private_folder(self._store.folder / "publishing"))

    def _mirror(self, plugin: PluginVersion) -> None:
        for wheel in plugin.environment.all_wheels():
            self._store.mirror(wheel, _WHEELS)

    def _not_found(self, wanted: str) -> InvalidRequest:
        name, version = _split(wanted)
        offered = self._offered(name)
        left = f"It has: {_some(offered)}" if offered else "It has no other version"
        if self.is_withdrawn(wanted):
            return InvalidRequest(f"{name}@{version} has been withdrawn. {left}")
        if offered:
            return InvalidRequest(f"{name} has no version {version!r}. {left}")
        if self._listed("withdrawn", name):
            return InvalidRequest(f"every version of {name} has been withdrawn")
        return InvalidRequest(
            f"the plugin {wanted} does not exist. Name a .py file, a folder, a wheel, "
            "or one that has been published"
        )

    def _listed(self, folder: str, name: str) -> list[str]:
        files = self._files.sizes(f"{folder}/{name}") if re.fullmatch(PLUGIN_NAME, name) else ()
        return [file.removesuffix(".json") for file in files if file.endswith(".json")]

    def _offered(self, name: str) -> list[str]:
        """Return the versions that may be run. A withdrawal that was cut short still counts."""
        versions = set(self._listed("plugins", name)).difference(self._listed("withdrawn", name))
        return sorted(versions, key=lambda version: (len(version), version), reverse=True)

    def _all_offered(self) -> Iterator[PluginVersion]:
        for name in self._files.sizes("plugins"):
            yield from self._records(name, self._offered(name))

    def _records(
        self, name: str, versions: Iterable[str], folder: str = "plugins"
    ) -> list[PluginVersion]:
        """Return the records of those versions that the folder has, latest first."""
        found = []
        for version in versions:
            with suppress(FileNotFoundError):
                data = self._files.read(_record_name(folder, name, version))
                found.append(decode_record(data, PluginVersion, f"the plugin {name}@{version}"))
        return sorted(found, key=lambda plugin: -plugin.at)


def _among(offered: list[str], plugin: PluginVersion) -> PluginVersion:
    others = tuple(version for version in offered if version != plugin.version)
    return replace(plugin, other_versions=others)


def _split(named: str) -> tuple[str, str]:
    name, _, version = named.lower().partition("@")
    return name, version


def _record_name(folder: str, name: str, version: str) -> str:
    return f"{folder}/{name}/{version}.json"


def _digests(plugins: Iterable[PluginVersion]) -> set[str]:
    return {wheel.digest for plugin in plugins for wheel in plugin.environment.all_wheels()}


def _some(names: list[str], shown: int = 20) -> str:
    return ", ".join(names[:shown]) + (", ..." if len(names) > shown else "")
