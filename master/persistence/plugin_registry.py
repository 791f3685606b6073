"""Keeps the published plugins. A version never changes, and its wheels are never pruned."""

import re
from dataclasses import replace

import structlog

from cartwheel.master.persistence.store import Store
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.reporting.history import decode_record
from cartwheel.model.reporting.registry import PLUGIN_NAME, PluginVersion

log = structlog.get_logger()


class PluginRegistry:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, plugin: PluginVersion) -> PluginVersion:
        """Publish it. Without a version it gets the next number, unless it equals the latest."""
        for text in filter(None, (plugin.name, plugin.version)):
            is_reserved = text == "latest" or text.endswith((".py", ".whl"))
            if is_reserved or not re.fullmatch(PLUGIN_NAME, text):
                raise InvalidRequest(
                    f"{text!r} cannot be a name or a version. "
                    "Use lower-case letters, digits, _, - and ."
                )
        earlier = self._versions(plugin.name)
        rivals = (
            [p for p in earlier if p.version == plugin.version] if plugin.version else earlier[:1]
        )
        if rivals and rivals[0].environment == plugin.environment:
            return rivals[0]
        numbers = (int(other.version) for other in earlier if other.version.isdecimal())
        plugin = replace(plugin, version=plugin.version or str(max(numbers, default=0) + 1))
        for wheel in plugin.environment.all_wheels():
            self._store.mirror(wheel, "published-wheels")
        try:
            name = f"plugins/{plugin.name}/{plugin.version}.json"
            self._store.files.write(name, wire.encode(plugin), replace=False)
        except FileExistsError:
            raise InvalidRequest(
                f"{plugin.name}@{plugin.version} is published already, with other code. "
                "Choose another version"
            ) from None
        return plugin

    def find(self, wanted: str) -> PluginVersion:
        """Return the plugin NAME or NAME@VERSION, and put its wheels in the cache."""
        name, _, version = wanted.lower().partition("@")
        versions = self._versions(name, version) if re.fullmatch(PLUGIN_NAME, name) else []
        for plugin in versions:
            if version in ("", "latest", plugin.version):
                for wheel in plugin.environment.all_wheels():
                    self._store.mirror(wheel, "published-wheels")
                return plugin
        if versions:
            known = ", ".join(plugin.version for plugin in versions[:20])
            raise InvalidRequest(f"{name} has no version {version!r}. It has: {known}")
        raise InvalidRequest(
            f"the plugin {wanted} does not exist. Name a .py file, a folder, a wheel, "
            "or one that has been published"
        )

    def latest(self) -> tuple[PluginVersion, ...]:
        """Return each plugin's latest version. One that cannot be read is left out."""
        found: list[PluginVersion] = []
        for name in self._store.files.sizes("plugins"):
            try:
                found += self._versions(name)[:1]
            except InvalidRequest as refusal:
                log.warning("plugin not listed", why=str(refusal))
        return tuple(found)

    def _versions(self, name: str, wanted: str = "") -> list[PluginVersion]:
        """Return the versions, latest first, or only the `wanted` one if it exists."""
        files = self._store.files
        names = list(files.sizes(f"plugins/{name}"))
        found = (
            decode_record(
                files.read(f"plugins/{name}/{file}"), PluginVersion, f"the plugin {name}/{file}"
            )
            for file in [file for file in names if file == f"{wanted}.json"] or names
        )
        return sorted(found, key=lambda plugin: -plugin.at)
