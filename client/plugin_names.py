"""Tells a published plugin's name from a path."""

import os
import re

from cartwheel.client.cluster import Cluster
from cartwheel.client.packaging.builder import AnyPlugin
from cartwheel.model.reporting.registry import PLUGIN_NAME, PluginVersion


def looked_up(plugin: AnyPlugin | PluginVersion, cluster: Cluster) -> AnyPlugin | PluginVersion:
    """A path that exists comes first. NAME@latest gets past one."""
    if not isinstance(plugin, str) or os.path.lexists(plugin) or not cluster.is_lasting:
        return plugin
    if plugin.endswith((".py", ".whl")) or not re.fullmatch(
        f"(?i){PLUGIN_NAME}(@{PLUGIN_NAME})?", plugin
    ):
        return plugin
    with cluster.session() as session:
        return session.find_plugin(plugin)
