"""From the user's arguments to a request: check, build, fit to the cluster, add side files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from cartwheel.client.cluster import PreparedJob
from cartwheel.client.dependencies import environment
from cartwheel.client.inputs.listing import InputLister
from cartwheel.client.packaging import side_files
from cartwheel.client.packaging.build_cache import BuildCache
from cartwheel.client.packaging.builder import AnyPlugin, BuiltPlugin, PluginBuilder, name_of
from cartwheel.client.packaging.file_filter import FileChooser
from cartwheel.client.packaging.wheel_reader import contents_of
from cartwheel.client.request.checks import Inputs, Options, by_name, check_arguments, check_env
from cartwheel.client.request.resume import arguments_of
from cartwheel.common.commit import committer_for
from cartwheel.common.home import own_folder
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.execution.plan import Description
from cartwheel.model.job.request import JobRequest, Origin, Purpose, new_job_id
from cartwheel.model.reporting.registry import PluginVersion


class Preparation:
    def __init__(
        self,
        plugin: AnyPlugin | PluginVersion,
        inputs: Inputs,
        options: Options,
        scratch: Path,
        earlier: JobRequest | None = None,
        folder: str | None = None,
    ) -> None:
        """With an `earlier` request, this resumes that job. `folder` is as for InputLister."""
        self._given, self._scratch, self._earlier = plugin, scratch, earlier
        self.name = earlier.name if earlier else str(options.get("name") or name_of(plugin))
        self.env = (earlier.environment.env if earlier else {}) | check_env(options.get("env"))
        self._side_files = earlier.side_files if earlier else {}
        self._built: BuiltPlugin | None = None
        self._job_id = earlier.id if earlier else new_job_id()
        lister = InputLister(scratch, folder)
        is_published = isinstance(plugin, PluginVersion)
        path = plugin.name if isinstance(plugin, PluginVersion) else _path_of(plugin)
        version = plugin.version if isinstance(plugin, PluginVersion) else ""
        if earlier is None:
            self._origin = Origin(folder or os.getcwd(), path, by_name(inputs), version)
            arguments = check_arguments(self._job_id, self._origin.inputs, options, lister)
        else:
            path = path if is_published else path and os.path.abspath(path)
            self._origin = replace(earlier.origin, plugin=path, version=version)
            arguments = arguments_of(earlier, options, lister)
        self._arguments, self.skipped = arguments, tuple(dict.fromkeys(lister.skipped))
        output = committer_for(self._job_id, arguments.destination, arguments.suffix)
        self._earlier_outputs = output.check(arguments.files()) if output else ()

        job_data = {file.path for file in arguments.files()}
        output_path = arguments.destination.path if arguments.destination else None
        written = filter(None, [output_path, options.get("report")])
        job_data.update(os.path.realpath(os.path.expanduser(path)) for path in written)
        self._chooser = FileChooser(lambda path: str(path) in job_data)
        own = own_folder(None, "client")
        self._build_cache = BuildCache(own / "memo", WheelCache(own / "wheels"))

    @property
    def jobs(self) -> tuple[str, ...]:
        return self._built.jobs if self._built else ()

    def build(self) -> None:
        if not isinstance(self._given, PluginVersion):
            with _reading_the_plugin():
                self._built = PluginBuilder(self._chooser, self._build_cache, self._scratch).build(
                    self._given
                )

    def fit_to(self, cluster: ClusterInfo | None) -> None:
        self._is_inline, given, built = cluster is None, self._given, self._built
        self._potential_slots = cluster.potential_slots if cluster else 0
        arguments, env, build_cache = self._arguments, self.env, self._build_cache
        if cluster and self._earlier:
            cluster = _with_only(self._earlier.environment.python, cluster)
        with _reading_the_plugin():
            if cluster and isinstance(given, PluginVersion):
                self.environment = environment.as_published(
                    given.environment, arguments, env, cluster, build_cache
                )
            elif cluster and built:
                self.environment = environment.for_cluster(
                    built, arguments, env, cluster, self._chooser, build_cache
                )
            elif built:
                self.environment = environment.as_it_is(built, env)
            self._build_cache.wheel_cache.trim()
        if before := self._earlier and self._earlier.environment:
            self.environment = replace(
                self.environment, env_edits=before.env_edits + (env != before.env)
            )

    def job(self, purpose: Purpose) -> PreparedJob:
        request = JobRequest(
            **vars(self._arguments),
            id=self._job_id if purpose == "run" else new_job_id(),
            name=self.name,
            environment=self.environment,
            purpose=purpose,
            side_files=self._side_files,
            origin=self._origin,
            upload_bytes=self._earlier.upload_bytes if self._earlier else 0,
            potential_slots=self._potential_slots,
            is_resumed=self._earlier is not None,
            earlier_outputs=self._earlier_outputs,
        )
        if purpose == "describe":
            request = replace(request, inputs={}, params={}, destination=None, is_detached=False)
        return PreparedJob(
            request, self._build_cache.wheel_cache, self._built.origins if self._built else None
        )

    @property
    def has_inputs(self) -> bool:
        return bool(self._arguments.inputs)

    def add_side_files(self, describe: Callable[[], Description]) -> None:
        """The plugin is asked what its options are only if one of them may name a file."""
        if self._earlier is not None:
            copied = self._earlier.environment.own[-1:] if self._side_files else ()
            self.environment = replace(self.environment, own=self.environment.own + copied)
            return
        if isinstance(self._given, PluginVersion) and self._given.side_files:
            self._side_files = self._given.side_files
            return
        params, built = self._arguments.params, self._built
        if built and not (
            side_files.paths_named(params)
            or side_files.may_default_to_paths(self._build_cache.wheel_cache.path(built.wheel))
        ):
            return
        description = (
            self._given.description if isinstance(self._given, PluginVersion) else describe()
        )
        given = side_files.wanted_by(description.options, params)
        paths = side_files.locate(given, self._arguments.destination)
        if self._is_inline:
            self._side_files = {text: str(path) for text, path in paths.items()}
        elif paths:
            wheel, self._side_files = side_files.pack(paths, self._build_cache.wheel_cache)
            self.environment = replace(self.environment, own=(*self.environment.own, wheel))

    def shipped(self) -> tuple[dict[str, int], dict[str, str]]:
        """The size of each of the user's files that ships, and why each other one does not."""
        own = self.environment.own if self._built else ()
        contents = (contents_of(self._build_cache.wheel_cache.path(wheel)) for wheel in own)
        return {
            n: size for one in contents for n, size in one.sizes.items()
        }, self._chooser.left_out


def _path_of(plugin: AnyPlugin) -> str | None:
    if isinstance(plugin, str | os.PathLike):
        return os.fspath(plugin)
    is_script = isinstance(plugin, ModuleType) and not plugin.__package__
    return getattr(plugin, "__file__", None) if is_script else None


def _with_only(python: str, cluster: ClusterInfo) -> ClusterInfo:
    """What finished tasks have pickled may not load in another minor version."""
    workers = (
        replace(worker, interpreters=tuple(i for i in worker.interpreters if i.minor == python))
        for worker in cluster.workers
    )
    return replace(cluster, workers=tuple(workers))


@contextmanager
def _reading_the_plugin() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidRequest(f"the plugin cannot be built: {error}") from None
