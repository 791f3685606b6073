"""A job's venv, in three layers that are cached apart, so that an edit installs only the plugin.

The venv proper holds the plugin. A `.pth` file adds the runtime (a copy of Cartwheel's model and
engine) and then the dependencies. Nothing of the worker's own packages is in any of them.
"""

import functools
import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from uv import find_uv_bin

from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import interpreter_for
from cartwheel.model.clock import short_waits
from cartwheel.model.execution.failures import Crash, TaskFailureError
from cartwheel.model.job.environment import Interpreter, JobEnvironment, Wheel
from cartwheel.model.job.request import SIDE_FILES
from cartwheel.model.job.side_files import SIDE_FILES_WHEEL
from cartwheel.model.limits import LIMITS
from cartwheel.worker.environments.layer_cache import Layer, LayerCache
from cartwheel.worker.environments.side_files import forbid_writing, unpack

# The rest of the worker's environment may hold its secrets.
_INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "TZ")


@dataclass(frozen=True)
class Venv:
    """All that a task process starts from. Processes of equal venvs are interchangeable."""

    layers: tuple[Layer, ...]
    env: dict[str, str]

    @property
    def python(self) -> Path:
        return self.layers[0].folder / "bin" / "python"

    def link_side_files(self, working_folder: str) -> None:
        for package in self.layers[0].folder.glob(f"lib/*/site-packages/{SIDE_FILES}"):
            os.symlink(package, os.path.join(working_folder, SIDE_FILES))


class Venvs:
    def __init__(self, folder: Path, wheels: WheelCache, pythons: dict[Interpreter, str]) -> None:
        self._layers, self._wheels, self._pythons = LayerCache(folder.resolve()), wheels, pythons
        # Read now, so that an upgrade on disk does not reach the tasks of a worker that is running.
        self._runtime = _runtime_files()
        self._runtime_key = _key(self._runtime)

    @contextmanager
    def use(self, environment: JobEnvironment, job: str) -> Iterator[Venv]:
        """Blocks while it installs."""
        if (interpreter := interpreter_for(environment, self._pythons)) is None:
            raise TaskFailureError(Crash(f"its worker has no Python {environment.python}"))
        python = self._pythons[interpreter]
        dependencies = environment.dependencies_on(interpreter.platform)

        def name(kind: str, *contents: object) -> str:
            key = _key(os.path.realpath(python), interpreter, *contents)
            return f"{kind}-{interpreter.minor}-{key}"

        def packages_of(venv: Path) -> Path:
            return venv / "lib" / f"python{interpreter.minor}" / "site-packages"

        def build_dependencies(folder: Path) -> None:
            self._install(python, folder, dependencies, "--compile-bytecode")

        def build_plugin(folder: Path) -> None:
            side_files = [wheel for wheel in environment.own if wheel.filename == SIDE_FILES_WHEEL]
            self._install(python, folder, [w for w in environment.own if w not in side_files])
            for wheel in side_files:
                unpack(self._path_of(wheel), packages_of(folder))
            forbid_writing(packages_of(folder) / SIDE_FILES)
            places = [runtime.folder, *(packages_of(layer.folder) for layer in below)]
            calls = "".join(f"; site.addsitedir({str(place)!a})" for place in places)
            (packages_of(folder) / "_cartwheel.pth").write_text(f"import site{calls}\n")

        with ExitStack() as stack:
            use = functools.partial(self._layers.use, job=job)
            runtime = stack.enter_context(
                use(name("runtime", self._runtime_key), lambda f: self._build_runtime(python, f))
            )
            below = [
                stack.enter_context(use(name("dependencies", dependencies), build_dependencies))
                for _ in dependencies[:1]
            ]
            beneath = [layer.folder for layer in (runtime, *below)]
            plugin = stack.enter_context(
                use(name("plugin", environment.own, beneath), build_plugin)
            )
            yield Venv((plugin, *below, runtime), _environment([plugin, *below], environment))

    def _build_runtime(self, python: str, folder: Path) -> None:
        for name, data in self._runtime.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        _run(folder, python, "-I", "-m", "compileall", "-q", str(folder))

    def _path_of(self, wheel: Wheel) -> Path:
        if not self._wheels.has_intact(wheel):
            raise TaskFailureError(
                Crash(f"the worker's copy of {wheel.filename} is missing or damaged")
            )
        return self._wheels.path(wheel)

    def _install(self, python: str, venv: Path, wheels: Sequence[Wheel], *options: str) -> None:
        paths = [str(self._path_of(wheel)) for wheel in wheels]
        # Inside the venv, so that what a killed install leaves goes with it.
        (temporary := venv / "unpacking").mkdir(parents=True)
        uv = (find_uv_bin(), "--quiet", "--offline", "--no-config", "--no-cache")
        _run(
            temporary,
            *uv,
            "venv",
            "--no-project",
            "--allow-existing",
            "--python",
            python,
            str(venv),
        )
        # With no cache to share them with, linked files are this venv's alone.
        install = ("pip", "install", "--no-index", "--no-deps", "--link-mode=hardlink", *options)
        _run(temporary, *uv, *install, "--python", str(venv / "bin" / "python"), *paths)
        shutil.rmtree(temporary)


def _environment(layers: list[Layer], environment: JobEnvironment) -> dict[str, str]:
    given = {"PATH": os.environ.get("PATH", os.defpath), **_inherited(), **environment.env}
    return given | {
        "PATH": os.pathsep.join([*(str(layer.folder / "bin") for layer in layers), given["PATH"]]),
        "PYTHONDONTWRITEBYTECODE": "1",  # so that any change to a venv is a job's doing
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
    }


def _inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def _run(temporary: Path, *command: str) -> None:
    with subprocess.Popen(
        command,
        env={"TMPDIR": str(temporary), **_inherited()},
        cwd=temporary,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as tool:
        for wait_s in short_waits(LIMITS.install_s, LIMITS.heartbeat_s):
            with suppress(subprocess.TimeoutExpired):
                said = tool.communicate(timeout=wait_s)[0].strip()
                break
        else:
            tool.kill()
            said = "It took too long."
    if tool.returncode:
        raise TaskFailureError(Crash(f"its venv could not be installed:\n{said}"))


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
