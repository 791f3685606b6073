"""Packs the client's own Cartwheel and libraries, for nodes that have only Ray."""

import importlib.metadata
import io
import re
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cartwheel.client.console.text import say
from cartwheel.client.dependencies.resolver import library_wheels
from cartwheel.client.wheels.build_cache import BuildCache
from cartwheel.client.wheels.reader import name_and_version
from cartwheel.common.wheels.interpreters import this_interpreter
from cartwheel.model.job.environment import Interpreter, Wheel

# A node gets every library that Cartwheel requires but these. Leaving them out only saves time.
_NOT_FOR_NODES = {
    *("click", "flask", "rich", "tomli-w", "waitress", "wheel"),  # the client's and the web UI's
    *("prometheus-client", "python-consul"),
}


def archives_for(target: Interpreter) -> list[bytes]:
    """Return zip files that make a folder for `sys.path` when they are unpacked together."""
    build_cache = BuildCache(say)
    wheels: dict[str, Wheel] = {}
    for name in _installed_libraries():
        for wheel in library_wheels(name, target, build_cache):
            found = name_and_version(wheel)[0]
            if found == name or found not in wheels:
                wheels[found] = wheel
    libraries = [build_cache.wheels.path(wheel).read_bytes() for wheel in wheels.values()]
    return [_own_code(target), *libraries]


def _installed_libraries() -> list[str]:
    """Return what a server needs, directly or not. What is not installed here is left out."""
    pending = [name for name in _needs_of("cartwheel", extra="s3") if name not in _NOT_FOR_NODES]
    found: list[str] = []
    for name in pending:
        with suppress(importlib.metadata.PackageNotFoundError):
            if name not in found:
                pending += _needs_of(name)
                found.append(name)
    return found


def _needs_of(package: str, extra: str = "") -> list[str]:
    needs = map(Requirement, importlib.metadata.requires(package) or ())
    return [
        canonicalize_name(need.name)
        for need in needs
        if not need.marker or need.marker.evaluate({"extra": extra})
    ]


def _own_code(target: Interpreter) -> bytes:
    """Zip the packages that the server imports. In a checkout, each has a folder of its own."""
    importlib.import_module("cartwheel.clusters.ray.server")
    # Another kind of machine gets no compiled kernel, and runs the one in plain Python.
    is_alike = target.platform.split("_2_")[0] == this_interpreter().platform.split("_2_")[0]
    suffixes = (".py", ".so") if is_alike else (".py",)
    files = {
        Path(*name.split("."), path.relative_to(root)): path
        for name, module in list(sys.modules.items())
        if re.fullmatch(r"cartwheel(\.\w+)?", name)
        for root in getattr(module, "__path__", ())
        for path in Path(root).rglob("*")
        if path.suffix in suffixes
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for name, path in files.items():
            archive.write(path, name)
    return buffer.getvalue()
