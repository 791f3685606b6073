"""Publishes plugins to a master, withdraws them, finds them there by name, and describes them."""

import os
import re
import time
from dataclasses import replace

from cartwheel.client.cluster import Cluster
from cartwheel.client.console.plan import show_description, show_section
from cartwheel.client.console.text import say, size
from cartwheel.client.packaging.builder import BuiltPlugin
from cartwheel.client.packaging.entry_module import SeveralJobs
from cartwheel.client.packaging.plugin_forms import AnyPlugin
from cartwheel.client.request.builder import build, description_of, prepare
from cartwheel.client.request.checks import check_new_job
from cartwheel.common.home import client_scratch
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import Origin
from cartwheel.model.reporting.registry import PLUGIN_NAME, PluginVersion


def publish(
    plugin: AnyPlugin, name: str | None, version: str | None, cluster: Cluster
) -> PluginVersion:
    """Build the plugin, and have the master keep it with its exact dependencies."""
    _check_lasting(cluster)
    with (
        client_scratch() as scratch,
        cluster.reserve() as reserved,
        reserved.master() as master,
    ):
        job = prepare(build(check_new_job(plugin, (), {}, scratch), scratch), master.describe())
        description = description_of(job, reserved)  # This also uploads the plugin's wheels.
        name = name or re.sub(r"[^a-z0-9_.-]+", "-", job.request.name.lower()).strip("-_.")
        version = version or ""
        environment = job.request.environment
        return master.publish(
            PluginVersion(name.lower(), version.lower(), time.time(), description, environment)
        )


def unpublish(plugin: str, cluster: Cluster) -> None:
    """Withdraw NAME@VERSION, and say what became of its wheels."""
    _check_lasting(cluster)
    with cluster.master() as master:
        withdrawal = master.unpublish(plugin)
    say(f"Withdrew {plugin.lower()}, and freed {size(withdrawal.freed_bytes)}")
    if withdrawal.kept_because:
        say(f"Some wheels will be freed later, since {withdrawal.kept_because}")


def _check_lasting(cluster: Cluster) -> None:
    if not cluster.is_lasting:
        raise InvalidRequest(
            f"`{cluster.name}` keeps nothing once its client ends. Use `local` or Consul"
        )


def look_up(
    plugin: AnyPlugin | PluginVersion, cluster: Cluster, resuming: Origin | None = None
) -> AnyPlugin | PluginVersion:
    """Return the published plugin that `plugin` names, or else `plugin` itself.

    A path that exists wins over a published name. NAME@latest gets past such a path. A job that
    is `resuming` may have its own version, even if that has been withdrawn.
    """
    if not isinstance(plugin, str) or os.path.lexists(plugin) or not cluster.is_lasting:
        return plugin
    is_name = re.fullmatch(f"(?i){PLUGIN_NAME}(@{PLUGIN_NAME})?", plugin)
    if not is_name or plugin.endswith((".py", ".whl")):
        return plugin
    with cluster.master() as master:
        own = f"{resuming.plugin}@{resuming.version}" if resuming and resuming.version else ""
        return master.find_plugin(plugin, own)


def described_again(plugin: PluginVersion, cluster: Cluster) -> PluginVersion:
    """Have the cluster describe a plugin of which an earlier version of Cartwheel stored less."""
    with client_scratch() as scratch, cluster.reserve() as reserved:
        built = build(check_new_job(plugin, (), {}, scratch), scratch)
        description = description_of(prepare(built, reserved.describe()), reserved)
    return replace(plugin, description=description)


def describe(plugin: AnyPlugin, cluster: Cluster) -> None:
    """Print what the plugin takes or, if it holds several jobs, their names."""
    with client_scratch() as scratch:
        checked = check_new_job(look_up(plugin, cluster), (), {}, scratch)
        try:
            built = build(checked, scratch)
        except SeveralJobs as several:
            show_section("Jobs", [f"{plugin}:{job}" for job in several.jobs])
            return
        with cluster.reserve() as reserved:
            description = description_of(prepare(built, reserved.describe()), reserved)
    jobs = built.plugin.jobs if isinstance(built.plugin, BuiltPlugin) else ()
    show_description(checked.arguments.name, description, jobs)
