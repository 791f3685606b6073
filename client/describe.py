"""Finds out what `cartwheel describe` prints."""

from cartwheel.client.cluster import Cluster
from cartwheel.client.console.plan import show_description, show_job_choices
from cartwheel.client.packaging.builder import AnyPlugin, BuiltPlugin
from cartwheel.client.packaging.entry_module import SeveralJobs
from cartwheel.client.registry import look_up
from cartwheel.client.request.builder import build, description_of, prepare
from cartwheel.client.request.checks import check_new_job
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import scratch_folder


def describe(plugin: AnyPlugin, cluster: Cluster) -> None:
    with scratch_folder(own_folder(None, "client") / "scratch") as scratch:
        checked = check_new_job(look_up(plugin, cluster), (), {}, scratch)
        try:
            built = build(checked, scratch)
        except SeveralJobs as several:
            show_job_choices([f"{plugin}:{job}" for job in several.jobs])
            return
        with cluster.reserve():
            description = description_of(prepare(built, cluster.describe()), cluster)
    jobs = built.plugin.jobs if isinstance(built.plugin, BuiltPlugin) else ()
    show_description(checked.arguments.name, description, jobs)
