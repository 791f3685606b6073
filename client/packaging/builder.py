"""Every form of plugin, made into one thing: a wheel, its job's module, and what it needs."""

import importlib.metadata
import os
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Protocol

from cartwheel.client.dependencies import requirements
from cartwheel.client.dependencies.lock_files import read_toml, setting
from cartwheel.client.dependencies.requirements import Declared
from cartwheel.client.packaging import source_files
from cartwheel.client.packaging.build_backend import build_project
from cartwheel.client.packaging.file_filter import FileChooser
from cartwheel.client.packaging.source_files import Files
from cartwheel.client.packaging.static_analysis import check_syntax
from cartwheel.client.wheels import reader
from cartwheel.client.wheels.build_cache import BuildCache
from cartwheel.client.wheels.repack import repack
from cartwheel.client.wheels.writer import build_wheel, check_size
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.environment import PluginModule, Wheel


@dataclass(frozen=True)
class BuiltPlugin:
    """`origins` gives the user's file for each member of the wheel, unless a backend built it."""

    plugin: PluginModule
    wheel: Wheel
    origins: Files | None
    declared: Declared
    jobs: tuple[str, ...]


class SeveralJobs(InvalidRequest):
    def __init__(self, name: str, jobs: tuple[str, ...]) -> None:
        super().__init__(
            f"{name} has several jobs. Name one, as in PATH:{jobs[0]}, of: {', '.join(jobs)}"
        )
        self.jobs = jobs


class Packable(Protocol):
    """A plugin that is not in a file."""

    name: str

    def _pack(self, builder: "PluginBuilder") -> BuiltPlugin: ...


AnyPlugin = str | os.PathLike[str] | ModuleType | Packable


def name_of(plugin: object) -> str:
    if isinstance(plugin, str | os.PathLike):
        path = Path(os.path.abspath(plugin))
        return (
            path.name.partition("-")[0] if path.suffix == ".whl" else path.name.removesuffix(".py")
        )
    return str(getattr(plugin, "__name__", None) or getattr(plugin, "name", "job"))


def is_users_own(path: Path) -> bool:
    """Whether a module at this path is neither installed nor part of Python."""
    is_installed = {"site-packages", "dist-packages"} & set(path.parts)
    return (
        path.exists() and not is_installed and not path.is_relative_to(sysconfig.get_path("stdlib"))
    )


def import_root(module: ModuleType) -> Path | None:
    """The folder that a module of the user's own was imported from."""
    file = getattr(module, "__file__", None)
    if not file or module.__name__.partition(".")[0] == "cartwheel" or not is_users_own(Path(file)):
        return None
    depth = len(module.__package__.split(".")) if module.__package__ else 0
    return Path(file).absolute().parents[depth]


class PluginBuilder:
    def __init__(self, chooser: FileChooser, build_cache: BuildCache, scratch: Path) -> None:
        self.chooser, self.scratch, self._build_cache = chooser, scratch, build_cache

    def build(self, plugin: AnyPlugin) -> BuiltPlugin:
        if isinstance(plugin, ModuleType):
            return self._module(plugin)
        if isinstance(plugin, str | os.PathLike):
            return self._path(os.fspath(plugin))
        if not hasattr(plugin, "_pack"):
            raise InvalidRequest(
                f"a plugin is a path, a module or a cartwheel.Plugin, not a {type(plugin).__name__}"
            )
        return plugin._pack(self)

    def from_files(
        self, name: str, files: Files, module: str | None, declared: Declared
    ) -> BuiltPlugin:
        source_files.refuse_hiding_the_standard_library(files)
        with self._build_cache.wheel_cache.drafts() as drafts:
            wheel = self._build_cache.wheel_cache.add(build_wheel(name, files, drafts))
        return self._described(name, wheel, module, files, declared)

    def _path(self, given: str) -> BuiltPlugin:
        path, module = Path(given).expanduser(), None
        if not path.exists() and ":" in given:
            location, _, module = given.rpartition(":")
            path = Path(location).expanduser()
        if path.name == "__init__.py" and path.is_file():
            path, module = (
                path.parent,
                module or source_files.module_name(path.resolve().parent.name),
            )
        if path.is_dir():
            return self._folder(path.resolve(), module)
        if not path.exists():
            raise InvalidRequest(
                f"the plugin {given} does not exist. Name a .py file, a folder or a wheel"
            )
        if path.suffix == ".whl":
            return self._wheel(path, module)
        if path.suffix.lower() != ".py" or module:
            raise InvalidRequest(
                f"the plugin {given} is not a .py file, a folder or a wheel. "
                "It comes before INPUT, and only the last two take a :MODULE"
            )
        return self._script(path)

    def _script(self, path: Path) -> BuiltPlugin:
        module, declared = source_files.module_name(path.stem), requirements.of_script(path)
        if not declared.requires_python:  # otherwise its syntax may be too new for this Python
            check_syntax(path)
        own = {f"{module}.py": path.resolve()}
        files = source_files.with_siblings(own, path.resolve().parent, self.chooser)
        return self.from_files(path.stem, files, module, declared)

    def _folder(self, folder: Path, module: str | None) -> BuiltPlugin:
        if _is_project(folder, module):
            wheel = build_project(folder, self.chooser, self._build_cache)
            contents = reader.contents_of(self._build_cache.wheel_cache.path(wheel))
            declared = requirements.of_folder(
                folder, built=(contents.requires, contents.requires_python)
            )
            return self._described(folder.name, wheel, module, None, declared)
        package = (
            source_files.module_name(folder.name) if (folder / "__init__.py").is_file() else None
        )
        files = source_files.folder_files(folder, package, self.chooser)
        declared = requirements.of_folder(folder)
        plugin = self.from_files(folder.name, files, module, declared)
        job_file = files.get(f"{(path := plugin.plugin.module.replace('.', '/'))}.py")
        if declared.source is None and (job_file := job_file or files.get(f"{path}/__init__.py")):
            header = requirements.of_script(job_file)
            if header.source or header.requires_python:
                return self._described(folder.name, plugin.wheel, module, files, header)
        return plugin

    def _wheel(self, path: Path, module: str | None) -> BuiltPlugin:
        contents = reader.contents_of(path)
        check_size(contents.sizes)
        wheel = reader.shelve_copy(path, self._build_cache.wheel_cache)
        declared = requirements.listed(
            contents.requires, Path.cwd(), requires_python=contents.requires_python
        )
        return self._described(reader.name_and_version(wheel)[0], wheel, module, None, declared)

    def _module(self, module: ModuleType) -> BuiltPlugin:
        """What ships is its files as they are now, and not the object."""
        if (root := import_root(module)) is None:
            return self._installed_module(module.__name__)
        if not module.__package__ or module.__spec__ is None:
            return self._script(Path(str(module.__file__)))
        name, top = module.__spec__.name, module.__package__.partition(".")[0]
        files = source_files.with_siblings({}, root, self.chooser, also=[name])
        declared = requirements.of_folder(root / top)
        if declared.source is None:
            declared = requirements.of_folder(root.parent if root.name == "src" else root)
        return self.from_files(name, files, name, declared)

    def _installed_module(self, name: str) -> BuiltPlugin:
        """Its installed files, since an index may have a stranger's package of the same name."""
        for owner in importlib.metadata.packages_distributions().get(name.partition(".")[0], ()):
            distribution = importlib.metadata.distribution(owner)
            paths = {str(file): file.locate() for file in distribution.files or ()}
            info = next(
                (Path(p).parent for n, p in paths.items() if n.endswith(".dist-info/WHEEL")), None
            )
            if info and name in map(_dotted, paths):
                return self._wheel(repack(Path(sys.prefix), info, self.scratch), name)
        raise InvalidRequest(
            f"the module {name} has no files to ship. Pass its functions to cartwheel.Plugin"
        )

    def _described(
        self, name: str, wheel: Wheel, module: str | None, origins: Files | None, declared: Declared
    ) -> BuiltPlugin:
        path = self._build_cache.wheel_cache.path(wheel)
        code = [
            member for member in reader.contents_of(path).sizes if member.endswith((".py", ".so"))
        ]
        packages = tuple(sorted({source_files.top_name(member) for member in code}))
        sources_only = [member for member in code if member.endswith(".py")]
        jobs = tuple(map(_dotted, reader.modules_with_jobs(path, sources_only)))
        module = _named_module(module, code) if module else _default_module(name, jobs, code)
        return BuiltPlugin(
            PluginModule(module, packages, declared.declaring), wheel, origins, declared, jobs
        )


def _is_project(folder: Path, module: str | None) -> bool:
    pyproject = folder / "pyproject.toml"
    settings = read_toml(pyproject) if pyproject.is_file() else {}
    if not setting(settings, "tool.poetry.package-mode", True):
        return False
    if "build-system" in settings or (folder / "setup.py").is_file():
        return True
    entries = ("plugin.py", "__init__.py", *([f"{module}.py"] if module else []))
    has_entry = any((folder / entry).is_file() for entry in entries)
    return "project" in settings and (folder / "src").is_dir() and not has_entry


def _dotted(member: str) -> str:
    return member.partition(".")[0].removesuffix("/__init__").replace("/", ".")


def _named_module(module: str, code: list[str]) -> str:
    """Inside a sole package, the package's own name may be left off."""
    modules = set(map(_dotted, code))
    inside = sorted(name for name in modules if name.partition(".")[2] == module)
    if module not in modules and len(inside) != 1:
        raise InvalidRequest(
            f"the plugin has no module {module}. It has: {', '.join(sorted(modules)[:20])}"
        )
    return module if module in modules else inside[0]


def _default_module(name: str, jobs: tuple[str, ...], code: list[str]) -> str:
    # A package stands for the whole plugin only if no job lies outside it.
    is_one_package = len({job.partition(".")[0] for job in jobs}) <= 1
    usual = [
        _dotted(member)
        for member in code
        if member == "plugin.py"
        or (is_one_package and member.partition("/")[2] in ("plugin.py", "__init__.py"))
    ]
    likely = set(usual).intersection(jobs) or set(jobs) or set(usual)
    plugin_files = {module for module in usual if module.rpartition(".")[2] == "plugin"}
    # A plugin.py at the top goes before a deeper one, and that before the __init__.py around it.
    for candidates in (likely & plugin_files & {"plugin"}, likely & plugin_files, likely):
        if len(candidates) == 1:
            return candidates.pop()
    if jobs:
        raise SeveralJobs(name, jobs)
    raise InvalidRequest(
        f"{name} has no plugin.py or __init__.py with a job. Add one, or write PATH:MODULE"
    )
