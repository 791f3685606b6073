"""Builds a project with its own backend.

The backend gets a copy that holds only what may ship. So no `.gitignore` drops a file, no secret is
packed, no stale `build/` folder is reused, and the build writes nothing in the user's tree.
"""

import functools
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from cartwheel.client.dependencies.toml import read_pyproject, setting
from cartwheel.client.dependencies.uv import Uv
from cartwheel.client.packaging.source_files import SourceFiles
from cartwheel.client.wheels.build_cache import BuildCache, BuildResult
from cartwheel.common.storage.local_files import digest_of, stamp_of
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model.job.environment import Wheel
from cartwheel.model.limits import MiB

# Larger files are often data that the backend will not take, so they are linked and not read.
_LARGEST_COPIED_BYTES = MiB
_NOT_DATA = (".c", ".cpp", ".h", ".pxd", ".pxi", ".pyx", ".pyi", ".rs", ".md", ".rst")


def is_project(folder: Path, module: str | None) -> bool:
    """Return whether the folder is for a backend to build, rather than to ship as it is."""
    settings = read_pyproject(folder)
    if not setting(settings, "tool.poetry.package-mode", True):
        return False
    if "build-system" in settings or (folder / "setup.py").is_file():
        return True
    has_entry = any((folder / f"{n}.py").is_file() for n in ("plugin", "__init__", module) if n)
    return "project" in settings and (folder / "src").is_dir() and not has_entry


def build_project(folder: Path, files: SourceFiles, cache: BuildCache) -> Wheel:
    versions = {
        name: digest_of(file) if _is_copied(file) else stamp_of(file)
        for name, file in files.items()
    }
    key = ("project", sys.version, versions)
    build = functools.partial(_build, folder, files, cache.wheels)
    return cache.get(key, build, notice=f"Building {folder.name}").wheels[0]


def dropped_files(files: SourceFiles, shipped: Collection[str]) -> list[str]:
    """Return the data files that lie inside a package that ships, but do not ship themselves."""
    packages = tuple({name.partition("/")[0] + "/" for name in shipped if "/" in name})
    as_installed = {name.removeprefix("src/"): name for name in files}
    return [
        name
        for installed, name in as_installed.items()
        if installed.startswith(packages)
        and installed not in shipped
        and not name.endswith(_NOT_DATA)
    ]


def _is_copied(file: Path) -> bool:
    return file.stat().st_size <= _LARGEST_COPIED_BYTES


def _build(folder: Path, files: SourceFiles, wheels: WheelCache) -> BuildResult:
    with wheels.drafts() as drafts:
        copy = drafts / "source" / folder.name
        for name, file in files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            place = shutil.copy if _is_copied(file) else os.symlink
            place(file, copy / name)
        (copy / ".gitignore").touch()  # or a backend would look for one further up
        Uv(folder).run(
            ["build", "--wheel", "--no-sources", "--python", sys.executable, "-o", drafts, copy],
            failure=f"{folder} could not be built from a copy of it, which has no dotfiles",
            SOURCE_DATE_EPOCH="315532800",  # 1980, for the same bytes each time
            GIT_CEILING_DIRECTORIES=str(drafts),
            # The copy has no git history to take a version from.
            SETUPTOOLS_SCM_PRETEND_VERSION="0",
            PDM_BUILD_SCM_VERSION="0",
        )
        return BuildResult(tuple(map(wheels.add, drafts.glob("*.whl"))))
