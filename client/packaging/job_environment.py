"""Chooses the job's Python among the workers', and gathers the wheels for their platforms."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from cartwheel.client.dependencies.format_packages import packages_for, wheels_of
from cartwheel.client.dependencies.lock_files import read_toml
from cartwheel.client.dependencies.resolver import refuse_misfit, resolve
from cartwheel.client.packaging.build_backend import build_project
from cartwheel.client.packaging.builder import BuiltPlugin
from cartwheel.client.packaging.file_filter import FileChooser
from cartwheel.client.wheels.build_cache import BuildCache
from cartwheel.client.wheels.reader import contents_of, name_and_version
from cartwheel.common.wheels.interpreters import interpreter_for, this_interpreter, wheel_fits
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.membership import ClusterInfo
from cartwheel.model.job.environment import ANY_PLATFORM, Interpreter, JobEnvironment, Wheel
from cartwheel.model.job.request import Arguments


def as_it_is(plugin: BuiltPlugin, env: dict[str, str]) -> JobEnvironment:
    """The plugin alone, on the client's own Python."""
    python = this_interpreter().minor
    return JobEnvironment(
        plugin.plugin, (plugin.wheel,), {ANY_PLATFORM: ()}, {}, python, "", python, env
    )


def for_cluster(
    plugin: BuiltPlugin,
    arguments: Arguments,
    env: dict[str, str],
    cluster: ClusterInfo,
    chooser: FileChooser,
    build_cache: BuildCache,
) -> JobEnvironment:
    targets = _targets(plugin, cluster)
    return _with_formats(
        _as_declared(plugin, env, targets, chooser, build_cache), arguments, targets, build_cache
    )


def as_published(
    environment: JobEnvironment,
    arguments: Arguments,
    env: dict[str, str],
    cluster: ClusterInfo,
    build_cache: BuildCache,
) -> JobEnvironment:
    """It stays on the Python and the platforms that it was built for."""
    _check_for_workers(cluster)
    fitting = (interpreter_for(environment, worker.interpreters) for worker in cluster.workers)
    if not (targets := list({i.platform: i for i in fitting if i}.values())):
        raise InvalidRequest(
            f"the plugin was built for Python {environment.python} on "
            f"{' or '.join(environment.dependencies)} "
            "platform, which no worker has now. Publish or submit it again"
        )
    environment = replace(environment, env=env, client_python=this_interpreter().minor)
    return _with_formats(environment, arguments, targets, build_cache, is_scanned=True)


def _with_formats(
    environment: JobEnvironment,
    arguments: Arguments,
    targets: list[Interpreter],
    build_cache: BuildCache,
    is_scanned: bool = False,
) -> JobEnvironment:
    code = [] if is_scanned else [build_cache.wheel_cache.path(wheel) for wheel in environment.own]
    for name in packages_for(arguments, code, environment.python):
        if name not in environment.versions:
            added = {target.platform: wheels_of(name, target, build_cache) for target in targets}
            versions = environment.versions | dict(map(name_and_version, sum(added.values(), ())))
            dependencies = {on: environment.dependencies_on(on) + added[on] for on in added}
            environment = replace(environment, dependencies=dependencies, versions=versions)
    return environment


def _as_declared(
    plugin: BuiltPlugin,
    env: dict[str, str],
    targets: list[Interpreter],
    chooser: FileChooser,
    build_cache: BuildCache,
) -> JobEnvironment:
    environment = replace(
        as_it_is(plugin, env),
        python=targets[0].minor,
        requires_python=plugin.declared.requires_python,
    )
    if plugin.declared.source is None:
        is_pure = plugin.wheel.filename.endswith("-any.whl")
        return (
            environment
            if is_pure
            else replace(environment, dependencies={t.platform: () for t in targets})
        )

    @functools.cache
    def wheel_of(folder: str) -> Wheel:
        return build_project(Path(folder), chooser, build_cache)

    def requirements_of(folder: str) -> tuple[str, list[str]]:
        wheel = wheel_of(folder)
        return name_and_version(wheel)[0], contents_of(build_cache.wheel_cache.path(wheel)).requires

    dependencies: dict[str, tuple[Wheel, ...]] = {}
    projects: set[Wheel] = set()
    versions: dict[str, str] = {}
    for target in targets:
        same_as = [f"{name}=={version}" for name, version in versions.items()]
        outcome = resolve(plugin.declared, target, same_as, {}, build_cache)
        # Only building such a project shows whether its requirements have changed.
        if computed := dict(map(requirements_of, filter(_computes_requirements, outcome.projects))):
            outcome = resolve(plugin.declared, target, same_as, computed, build_cache)
        dependencies[target.platform] = outcome.wheels
        versions |= map(name_and_version, outcome.wheels)
        for folder in outcome.projects:
            projects.add(wheel_of(folder))
            refuse_misfit(wheel_of(folder), target)
    # `-e .` in a project's requirements names the plugin itself.
    others = sorted(projects - {plugin.wheel}, key=lambda wheel: wheel.filename)
    versions |= map(name_and_version, others)
    return replace(
        environment,
        own=(plugin.wheel, *others),
        dependencies=dependencies,
        versions=dict(sorted(versions.items())),
    )


def _computes_requirements(folder: str) -> bool:
    pyproject = Path(folder, "pyproject.toml")
    project = read_toml(pyproject).get("project") if pyproject.is_file() else None
    return not project or "dependencies" in project.get("dynamic", ())


def _targets(plugin: BuiltPlugin, cluster: ClusterInfo) -> list[Interpreter]:
    """For the minor version with the most slots, the oldest interpreter on each platform.

    The platform with the oldest C library comes first: what has wheels there has them for the rest.
    """
    _check_for_workers(cluster)
    try:
        required = SpecifierSet(plugin.declared.requires_python)
    except InvalidSpecifier as error:
        raise InvalidRequest(f'requires-python must be like ">=3.12" ({error})') from None

    def fits(interpreter: Interpreter) -> bool:
        return interpreter.version in required and wheel_fits(plugin.wheel.filename, interpreter)

    offered = {interpreter for worker in cluster.workers for interpreter in worker.interpreters}
    fitting = set(filter(fits, offered))
    if not fitting:
        raise _no_worker_fits(plugin, sorted(offered, key=lambda i: Version(i.version)))
    slots: Counter[str] = Counter()
    for worker in cluster.workers:
        slots.update({i.minor: worker.slots for i in worker.interpreters if i in fitting})
    ours = this_interpreter().minor
    chosen = max(slots, key=lambda minor: (slots[minor], minor == ours, Version(minor)))
    newest_first = sorted(fitting, key=lambda i: Version(i.version), reverse=True)
    by_platform = {i.platform: i for i in newest_first if i.minor == chosen}
    return sorted(by_platform.values(), key=lambda i: i.platform.partition("-")[::-1])


def _check_for_workers(cluster: ClusterInfo) -> None:
    if not cluster.workers:
        raise InvalidRequest(
            "the cluster has no workers. Start one with `cartwheel worker`, "
            "or use `--cluster local`"
            + "".join(f"\n{problem[0].upper()}{problem[1:]}" for problem in cluster.problems)
        )


def _no_worker_fits(plugin: BuiltPlugin, offered: Sequence[Interpreter]) -> InvalidRequest:
    needs = [f"Python {plugin.declared.requires_python}"] * bool(plugin.declared.requires_python)
    needs += [f"to run {plugin.wheel.filename}"] * (not plugin.wheel.filename.endswith("-any.whl"))
    have = ", ".join(f"{interpreter.version} ({interpreter.platform})" for interpreter in offered)
    return InvalidRequest(
        f"the plugin needs {' and '.join(needs) or 'another Python'}, but the workers have {have}. "
        "Give a worker another Python with --python PATH; for `local`, set CARTWHEEL_PYTHONS=PATH"
    )
