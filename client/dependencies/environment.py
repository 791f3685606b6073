"""An old name, kept until its users have moved."""

from pathlib import Path
from typing import Any

from cartwheel.client.packaging import job_environment
from cartwheel.client.packaging.builder import PluginBuilder
from cartwheel.model.job.environment import JobEnvironment

as_it_is = job_environment.for_inline


def for_cluster(plugin: Any, arguments: Any, env: Any, cluster: Any, *old: Any) -> JobEnvironment:
    builder = PluginBuilder(old[0], old[1], Path())
    return job_environment.for_cluster(plugin, arguments, env, cluster, builder)


def as_published(published: Any, arguments: Any, env: Any, cluster: Any, _: Any) -> JobEnvironment:
    builder = PluginBuilder(Path(), Path.is_socket, print)
    return job_environment.for_published(published, arguments, env, cluster, builder)
