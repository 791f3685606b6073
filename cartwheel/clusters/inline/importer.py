"""Lets this process import a plugin from its own files, as it is now, for one job."""

import linecache
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from cartwheel.client.cluster import PreparedJob
from cartwheel.client.packaging.source_files import Files

Modules = dict[str, ModuleType]


class _SourceOnlyLoader(SourceFileLoader):
    """Cached bytecode would hide an edit that keeps the file's size and time."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _PluginFinder:
    def __init__(self, files: Files) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        base = name.replace(".", "/")
        if file := self._files.get(f"{base}/__init__.py") or self._files.get(f"{base}.py"):
            return spec_from_file_location(name, file, loader=_SourceOnlyLoader(name, str(file)))
        is_namespace = any(f.startswith(f"{base}/") and f.endswith(".py") for f in self._files)
        return ModuleSpec(name, None, is_package=True) if is_namespace else None


@contextmanager
def importable(job: PreparedJob, scratch: Path) -> Iterator[Callable[[Modules], Modules]]:
    """Yields a function that puts in other copies of the plugin's modules, and returns the old.

    A wheel that a backend built has no files of the user's to point to, and is unpacked.
    """
    environment, unpacked = job.request.environment, str(scratch / "wheel")
    packages = set(environment.plugin.packages) - sys.stdlib_module_names
    if job.origins is None:
        with zipfile.ZipFile(job.wheel_cache.path(environment.own[0])) as wheel:
            wheel.extractall(unpacked)

    def swap(modules: Modules) -> Modules:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in packages]
        taken = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return taken

    displaced, finder = swap({}), _PluginFinder(job.origins or {})
    sys.meta_path.insert(0, finder)
    sys.path.insert(0, unpacked)
    for file in (job.origins or {}).values():
        linecache.cache.pop(str(file), None)
    try:
        yield swap
    finally:
        sys.meta_path.remove(finder)
        sys.path.remove(unpacked)
        swap(displaced)
