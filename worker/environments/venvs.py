"""Builds a job's venv from three layers, cached apart so that an edit installs only the plugin.

The venv proper holds the plugin, and links to all that the dependencies' venv has. A `.pth` file
adds the runtime (a copy of Cartwheel's model and engine). None has any of the worker's packages.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.model.execution.failures import Crash, TaskFailureError
from cartwheel.model.execution.reuse import key_of
from cartwheel.model.job.environment import Interpreter, JobEnvironment, Wheel
from cartwheel.model.job.request import SIDE_FILES
from cartwheel.model.job.side_files import SIDE_FILES_WHEEL
from cartwheel.worker.environments import install
from cartwheel.worker.environments.layer_cache import BuildLayer, Layer, LayerCache
from cartwheel.worker.environments.overlay import overlay, site_packages
from cartwheel.worker.environments.side_files import laid_out

# Not 0.1.0's `venvs`, whose entries would look unfinished and be evicted while in use.
VENVS_FOLDER = "job-venvs"
# The venv that has only the runtime, of which the other two layers start as copies
_TEMPLATE = "empty-venv"


@dataclass(frozen=True)
class Venv:
    """All that a task process starts from. Processes of equal venvs are interchangeable."""

    layers: tuple[Layer, ...]  # the plugin's first
    env: dict[str, str]
    has_jobs_variables: bool
    side_files: Path | None = None

    @property
    def python(self) -> Path:
        return self.layers[0].folder / "bin" / "python"

    @property
    def runtime(self) -> Layer:
        return self.layers[-1]

    @property
    def empty_python(self) -> Path:
        """The same Python, in a venv that has only the runtime."""
        return self.runtime.folder / _TEMPLATE / "bin" / "python"

    def link_side_files(self, working_folder: str) -> None:
        if self.side_files:
            os.symlink(self.side_files, os.path.join(working_folder, SIDE_FILES))


class Venvs:
    def __init__(self, folder: Path, wheels: WheelCache, pythons: dict[Interpreter, str]) -> None:
        # Resolved, because a plugin's layer holds the paths of the layers beneath it.
        self._layers = LayerCache(folder.resolve())
        self._wheels = wheels
        self._pythons = pythons
        # Read now, so that an upgrade on disk does not reach the tasks of a worker that is running.
        self._runtime = _runtime_files()
        self._runtime_key = _key({n: hashlib.sha256(d).digest() for n, d in self._runtime.items()})

    @contextmanager
    def use(self, environment: JobEnvironment, job: str) -> Iterator[Venv]:
        """Hold a venv for the job. This blocks while it installs."""
        interpreter = interpreter_for(environment, self._pythons)
        if interpreter is None:
            raise TaskFailureError(Crash(f"its worker has no Python {environment.python}"))
        python = self._pythons[interpreter]
        with ExitStack() as holding:

            def hold(kind: str, contents: object, build: BuildLayer) -> Layer:
                key = _key(os.path.realpath(python), interpreter, contents)
                name = f"{kind}-{interpreter.minor}-{key}"
                return holding.enter_context(self._layers.use(name, build, job))

            runtime = hold("runtime", self._runtime_key, partial(self._build_runtime, python))
            template = runtime.folder / _TEMPLATE
            libraries = []
            if needed := environment.dependencies_on(interpreter.platform):
                build = partial(self._build_dependencies, template, needed)
                libraries.append(hold("dependencies", needed, build))
            contents = (environment.user_wheels, runtime.folder, [lib.folder for lib in libraries])
            plugin = hold("plugin", contents, partial(self._build_plugin, *contents))
            side_files = None
            if environment.side_pieces:
                side_files = holding.enter_context(laid_out(environment.side_pieces, self._wheels))
            elif environment.user_wheels[-1].filename == SIDE_FILES_WHEEL:
                side_files = site_packages(plugin.folder) / SIDE_FILES
            env = _task_env(plugin, environment)
            yield Venv((plugin, *libraries, runtime), env, bool(environment.env), side_files)

    def surroundings(self, environment: JobEnvironment) -> dict[str, str]:
        """Return digests of what the job's tasks start from, apart from its code and `--env`."""
        interpreter = interpreter_for(environment, self._pythons)
        packages = environment.dependencies_on(interpreter.platform if interpreter else "")
        inherited = install.inherited_env()
        return {
            "Python or Cartwheel has changed": key_of(
                interpreter, environment.client_python, self._runtime_key
            ),
            "the worker's time zone or language has changed": key_of(
                inherited.get("TZ") or _system_time_zone(), inherited.get("LANG")
            ),
            "the packages have changed": key_of(packages, environment.user_wheels[1:]),
            "the side files have changed": key_of(environment.side_pieces),
        }

    def _build_runtime(self, python: str, folder: Path) -> None:
        for name, data in self._runtime.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        install.create_template(python, folder / _TEMPLATE)
        (site_packages(folder / _TEMPLATE) / "_cartwheel.pth").write_text(
            f"import site; site.addsitedir({str(folder)!a})\n"
        )
        install.compile_bytecode(python, folder)

    def _build_dependencies(self, template: Path, wheels: Sequence[Wheel], venv: Path) -> None:
        shutil.copytree(template, venv, symlinks=True)
        install.with_uv(list(map(self._path_of, wheels)), venv, "--compile-bytecode")

    def _build_plugin(
        self, wheels: Sequence[Wheel], runtime: Path, libraries: list[Path], venv: Path
    ) -> None:
        shutil.copytree(runtime / _TEMPLATE, venv, symlinks=True)
        packages = site_packages(venv)
        others = []
        for path in map(self._path_of, wheels):
            if install.is_ours(path):
                install.unpack(path, packages)
            else:
                others.append(path)
        if others:
            install.with_uv(others, venv)
        install.forbid_writing(packages / SIDE_FILES)
        for folder in libraries:
            overlay(folder, venv)

    def _path_of(self, wheel: Wheel) -> Path:
        if not self._wheels.has_intact(wheel):
            raise TaskFailureError(
                Crash(f"the worker's copy of {wheel.filename} is missing or damaged")
            )
        return self._wheels.path(wheel)


def _task_env(venv: Layer, environment: JobEnvironment) -> dict[str, str]:
    env = {"PATH": os.environ.get("PATH", os.defpath), **install.inherited_env(), **environment.env}
    return env | {
        "PATH": os.pathsep.join([str(venv.folder / "bin"), env["PATH"]]),
        "PYTHONDONTWRITEBYTECODE": "1",  # so that any change to a venv is a job's doing
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
    }


def _system_time_zone() -> bytes:
    with suppress(OSError):
        return Path("/etc/localtime").read_bytes()
    return b""


def _key(*contents: object) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:24]


def _runtime_files() -> dict[str, bytes]:
    files = {"cartwheel/__init__.py": _file_of("cartwheel").read_bytes()}
    for package in ("model", "engine"):
        root = _file_of(f"cartwheel.{package}").parent
        for path in sorted(root.rglob("*")):
            if path.suffix in (".py", ".so"):
                files[f"cartwheel/{package}/{path.relative_to(root)}"] = path.read_bytes()
    files["cartwheel/engine/own_cloudpickle.py"] = _file_of("cloudpickle.cloudpickle").read_bytes()
    return files


def _file_of(module: str) -> Path:
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(module)
    return Path(spec.origin)
