"""Builds a plugin, and has the master keep it under a name."""

import re
import time

from cartwheel.client.cluster import Cluster
from cartwheel.client.describe import describe
from cartwheel.client.packaging.builder import AnyPlugin
from cartwheel.client.request.builder import Preparation
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.reporting.registry import PluginVersion


def publish(
    plugin: AnyPlugin, name: str | None, version: str | None, cluster: Cluster
) -> PluginVersion:
    if not cluster.is_lasting:
        raise InvalidRequest(
            f"`{cluster.name}` keeps nothing once its client ends. Use `local` or Consul"
        )
    with (
        scratch_folder(own_folder(None, "client") / "scratch") as scratch,
        cluster.session() as session,
    ):
        preparation = Preparation(plugin, (), {}, scratch)
        preparation.build()
        preparation.fit_to(cluster.describe())
        description = describe(preparation, cluster)  # which also uploads its wheels
        name = name or re.sub(r"[^a-z0-9_.-]+", "-", preparation.name.lower()).strip("-_.")
        return session.publish(
            PluginVersion(
                name.lower(),
                (version or "").lower(),
                time.time(),
                description,
                preparation.environment,
            )
        )
