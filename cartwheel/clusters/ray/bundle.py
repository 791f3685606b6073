"""What a node needs to run a master or a worker: the client's own Cartwheel and libraries."""

import importlib.metadata
import io
import zipfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cartwheel.client.dependencies.format_packages import wheels_of
from cartwheel.client.packaging.build_cache import BuildCache
from cartwheel.client.packaging.wheel_reader import name_and_version
from cartwheel.common.home import own_folder
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.model.job.environment import Interpreter, Wheel

_PACKAGES = ("", ".common", ".engine", ".master", ".model", ".proto", ".worker")
# Those that are not installed here are left out, as s3fs may be.
_LIBRARIES = (
    *("backports-zstd", "cloudpickle", "cryptography", "filelock", "fsspec", "grpcio"),
    *("grpcio-health-checking", "packaging", "platformdirs", "protobuf", "psutil", "requests"),
    *("s3fs", "structlog", "tenacity", "uv"),
)


def archives_for(target: Interpreter) -> list[bytes]:
    """To be unpacked into one folder."""
    folder = own_folder(None, "client")
    build_cache = BuildCache(folder / "memo", WheelCache(folder / "wheels"))
    wheels: dict[str, Wheel] = {}
    for name in _installed_libraries():
        for wheel in wheels_of(name, target, build_cache):
            if (found := name_and_version(wheel)[0]) == name or found not in wheels:
                wheels[found] = wheel
    return [
        _own_code(target),
        *(build_cache.wheel_cache.path(wheel).read_bytes() for wheel in wheels.values()),
    ]


def _installed_libraries() -> list[str]:
    found: list[str] = []
    pending = list(_LIBRARIES)
    for name in map(canonicalize_name, pending):
        with suppress(importlib.metadata.PackageNotFoundError):
            if name not in found:
                needs = map(Requirement, importlib.metadata.requires(name) or ())
                pending += [
                    n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})
                ]
                found.append(name)
    return found


def _own_code(target: Interpreter) -> bytes:
    """On another kind of machine, the kernel's pure-Python twin has to do."""
    is_alike = target.platform.split("_2_")[0] == this_interpreter().platform.split("_2_")[0]
    files = {}
    for package in (f"cartwheel{name}" for name in _PACKAGES):
        spec = find_spec(package)
        assert spec is not None
        for path in (root := Path(str(spec.origin)).parent).rglob("*"):
            if path.suffix == ".py" or (path.suffix == ".so" and is_alike):
                files[f"{package.replace('.', '/')}/{path.relative_to(root)}"] = path
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    return buffer.getvalue()
