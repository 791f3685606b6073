"""Builds a plugin, and has the master keep it under a name."""

import os
import re
import time

from cartwheel.client.cluster import Cluster
from cartwheel.client.describe import describe
from cartwheel.client.packaging.builder import AnyPlugin
from cartwheel.client.request_builder import Preparation
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.model.errors import Refused
from cartwheel.model.reporting.registry import PLUGIN_NAME, Published


def publish(
    plugin: AnyPlugin, name: str | None, version: str | None, cluster: Cluster
) -> Published:
    if not cluster.is_lasting:
        raise Refused(f"`{cluster.name}` keeps nothing once its client ends. Use `local` or Consul")
    with (
        scratch_folder(own_folder(None, "client") / "scratch") as scratch,
        cluster.session() as session,
    ):
        preparation = Preparation(plugin, (), {}, scratch)
        preparation.build()
        preparation.fit_to(session.describe())
        description = describe(preparation, session)  # which also uploads its wheels
        name = name or re.sub(r"[^a-z0-9_.-]+", "-", preparation.name.lower()).strip("-_.")
        return session.publish(
            Published(
                name.lower(),
                (version or "").lower(),
                time.time(),
                description,
                preparation.software,
            )
        )


def looked_up(plugin: AnyPlugin | Published, cluster: Cluster) -> AnyPlugin | Published:
    """A path that exists comes first. NAME@latest gets past one."""
    if not isinstance(plugin, str) or os.path.lexists(plugin) or not cluster.is_lasting:
        return plugin
    if plugin.endswith((".py", ".whl")) or not re.fullmatch(
        f"(?i){PLUGIN_NAME}(@{PLUGIN_NAME})?", plugin
    ):
        return plugin
    with cluster.session() as session:
        return session.find_plugin(plugin)
