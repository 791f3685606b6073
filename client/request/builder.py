"""Turns a checked job into a request: builds its plugin, and gathers its wheels and side files."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from cartwheel.client.cluster import Cluster, PreparedJob
from cartwheel.client.console.progress import Listener
from cartwheel.client.console.text import say
from cartwheel.client.packaging import job_environment, side_files
from cartwheel.client.packaging.builder import BuiltPlugin, PluginBuilder
from cartwheel.client.packaging.side_listing import Folder, Original, list_all
from cartwheel.client.packaging.side_pieces import copy_originals, pieces_of
from cartwheel.client.request.checks import CheckedJob
from cartwheel.client.wheels.build_cache import BuildCache, BuildResult
from cartwheel.common.storage.object_store import reason
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.execution.plan import Description, Option
from cartwheel.model.job.environment import JobEnvironment, SidePiece
from cartwheel.model.job.request import SIDE_FILES, JobRequest, new_job_id
from cartwheel.model.job.side_files import SIDE_FILES_WHEEL
from cartwheel.model.reporting.registry import PluginVersion


@dataclass(frozen=True)
class BuiltJob:
    """A job whose plugin is a wheel: one that was just built, or one that the master has."""

    checked: CheckedJob
    plugin: BuiltPlugin | PluginVersion
    builder: PluginBuilder


def build(checked: CheckedJob, scratch: Path) -> BuiltJob:
    """Build the job's plugin, leaving the job's own inputs, output and report out of it."""
    destination = checked.arguments.destination
    written = filter(None, [destination.path if destination else None, checked.report_path])
    job_data = {os.path.realpath(os.path.expanduser(path)) for path in written}
    job_data.update(file.path for file in checked.arguments.files())
    builder = PluginBuilder(scratch, lambda path: str(path) in job_data, notify=say)
    if isinstance(checked.plugin, PluginVersion):
        return BuiltJob(checked, checked.plugin, builder)
    with _reading_the_plugin():
        return BuiltJob(checked, builder.build(checked.plugin), builder)


def prepare(built: BuiltJob, cluster: ClusterInfo | None) -> PreparedJob:
    """Make the job's request for these workers, or for this process. It has no side files yet."""
    checked = built.checked
    with _reading_the_plugin():
        environment = _environment_for(built, cluster)
        built.builder.wheels.trim()
    request = JobRequest(
        **vars(checked.arguments),
        environment=environment,
        purpose="run",
        side_files={},
        potential_slots=cluster.potential_slots if cluster else 0,
        potential_workers=cluster.potential_workers if cluster else (),
        earlier_outputs=checked.earlier_outputs.names,
        earlier_tables=checked.earlier_outputs.tables,
    )
    if checked.earlier is not None:
        request = _as_resume_of(checked.earlier, request)
    origins = built.plugin.origins if isinstance(built.plugin, BuiltPlugin) else None
    return PreparedJob(request, built.builder.wheels, origins)


def with_side_files(
    job: PreparedJob, built: BuiltJob, cluster: Cluster, progress: AbstractContextManager[Listener]
) -> PreparedJob:
    """Return the job with the files that its plugin's options name, once the cluster has them."""
    request = job.request
    plugin = built.plugin
    if request.is_resumed:
        return job
    if isinstance(plugin, PluginVersion):
        if plugin.side_files:
            return replace(job, request=replace(request, side_files=plugin.side_files))
        options = plugin.description.options
    elif side_files.paths_named(request.params) or side_files.may_default_to_paths(
        job.wheel_cache.path(plugin.wheel)
    ):
        # This runs the plugin on the cluster, so it is done only if an option may name a file.
        options = _file_options(job, built.builder.cache, cluster)
    else:
        return job
    given = side_files.wanted_by(options, request.params, notify=say)
    if not (sources := side_files.locate(given, request.destination)):
        return job
    places = side_files.places_of(sources)
    listed = dict(zip(places.values(), list_all(sources), strict=True))
    with progress as listener:
        pieces = _deliver(listed, built.builder.cache, cluster, listener)
    request = replace(
        request,
        side_files={text: f"{SIDE_FILES}/{place}" for text, place in places.items()},
        environment=replace(request.environment, side_pieces=pieces),
    )
    return replace(job, request=request)


def _file_options(job: PreparedJob, cache: BuildCache, cluster: Cluster) -> tuple[Option, ...]:
    """Remember these, since asking imports the plugin. A default may change from day to day."""
    request = job.request

    def ask() -> BuildResult:
        options = tuple(
            replace(option, default=None) if option.name in request.params else option
            for option in description_of(job, cluster).options
            if option.takes_files
        )
        # On `inline`, this process's variables or folder may turn a default of None into a path.
        settled = (None,) if cluster.is_inline else (None, "none")
        has_defaults = any(option.default not in settled for option in options)
        return BuildResult((), file_options=options, is_cacheable=not has_defaults)

    return cache.get((request.environment, sorted(request.params)), ask).file_options


def _deliver(
    listed: Mapping[str, Original | Folder], cache: BuildCache, cluster: Cluster, listener: Listener
) -> tuple[SidePiece, ...]:
    """Put the side files in the master's cache or, for `inline`, in the client's."""
    try:
        pieces = pieces_of(listed, cache, listener)
        with cache.wheels.holding(pieces.contents):
            if cluster.is_inline:
                copy_originals(pieces, cache.wheels, listener)
            else:
                with cluster.master() as master:
                    master.upload_pieces(pieces, cache.wheels, listener)
    except OSError as error:
        raise InvalidRequest(f"the side files cannot be copied ({reason(error)})") from None
    return tuple(pieces.placed)


def description_of(job: PreparedJob, cluster: Cluster) -> Description:
    """Have the cluster import the plugin, and say what inputs and options it takes."""
    request = replace(
        job.request,
        id=new_job_id(),
        purpose="describe",
        inputs={},
        params={},
        destination=None,
        is_detached=False,
    )
    report = cluster.run(replace(job, request=request), lambda update: None)
    if report.plan is None or report.plan.description is None:
        raise InvalidRequest(report.error)
    return report.plan.description


def _environment_for(built: BuiltJob, cluster: ClusterInfo | None) -> JobEnvironment:
    checked = built.checked
    if cluster is None:
        assert isinstance(built.plugin, BuiltPlugin), "only a master has published plugins"
        return job_environment.for_inline(built.plugin, checked.env)
    if checked.earlier is not None:
        # What finished tasks have pickled may not load in another minor version.
        cluster = _with_only_python(checked.earlier.environment.python, cluster)
    if isinstance(built.plugin, PluginVersion):
        return job_environment.for_published(
            built.plugin.environment, checked.arguments, checked.env, cluster, built.builder
        )
    return job_environment.for_cluster(
        built.plugin, checked.arguments, checked.env, cluster, built.builder
    )


def _with_only_python(python: str, cluster: ClusterInfo) -> ClusterInfo:
    workers = (
        replace(worker, interpreters=tuple(i for i in worker.interpreters if i.minor == python))
        for worker in cluster.workers
    )
    return replace(cluster, workers=tuple(workers))


def _as_resume_of(earlier: JobRequest, request: JobRequest) -> JobRequest:
    """Give the request the upload and the side files that the job was first submitted with."""
    env_edits = earlier.environment.env_edits
    if request.environment.env != earlier.environment.env:
        env_edits += 1
    pieces = earlier.environment.side_pieces
    environment = replace(request.environment, env_edits=env_edits, side_pieces=pieces)
    if (last := earlier.environment.user_wheels[-1]).filename == SIDE_FILES_WHEEL:
        environment = environment.with_wheels(last)
    return replace(
        request,
        is_resumed=True,
        environment=environment,
        side_files=earlier.side_files,
        upload_bytes=earlier.upload_bytes,
    )


@contextmanager
def _reading_the_plugin() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidRequest(f"the plugin cannot be built: {error}") from None
