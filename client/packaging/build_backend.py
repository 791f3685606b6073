"""Builds a project with its own backend.

The backend gets a copy that holds only what may ship. So no `.gitignore` drops a file, no secret is
packed, no stale `build/` folder is reused, and the build writes nothing in the user's tree.
"""

import os
import shutil
import sys
from pathlib import Path

from cartwheel.client.console.text import say
from cartwheel.client.dependencies.index_config import indexes_for
from cartwheel.client.dependencies.uv import run_uv
from cartwheel.client.packaging.file_filter import FileChooser
from cartwheel.client.packaging.source_files import Files
from cartwheel.client.wheels.build_cache import BuildCache, CachedBuild
from cartwheel.client.wheels.reader import contents_of
from cartwheel.client.wheels.writer import check_size
from cartwheel.common.storage.local_files import digest_of, stamp_of
from cartwheel.model.job.environment import Wheel
from cartwheel.model.limits import MiB

# Larger files are often data that the backend will not take, so they are linked and not read.
_LARGEST_COPIED_BYTES = MiB
_BUILD_PRODUCTS = ("build", "dist")
_NOT_DATA = (".c", ".cpp", ".h", ".pxd", ".pxi", ".pyx", ".pyi", ".rs", ".md", ".rst")
_SETTINGS = {
    "SOURCE_DATE_EPOCH": "315532800",  # 1980, for the same bytes each time
    # The copy has no git history to take a version from.
    "SETUPTOOLS_SCM_PRETEND_VERSION": "0",
    "PDM_BUILD_SCM_VERSION": "0",
}


def build_project(folder: Path, chooser: FileChooser, build_cache: BuildCache) -> Wheel:
    files = {
        name: file
        for name, file in chooser.files_to_build(folder).items()
        if (top := name.partition("/")[0]) not in _BUILD_PRODUCTS
        or (folder / top / "__init__.py").exists()
    }
    key = {
        name: digest_of(file) if _is_copied(file) else stamp_of(file)
        for name, file in files.items()
    }
    (wheel,) = build_cache.recall(
        ("project", sys.version, key), lambda: _build(folder, files, build_cache)
    ).wheels
    shipped = contents_of(build_cache.wheel_cache.path(wheel)).sizes
    check_size(shipped)
    if dropped := _dropped_by_backend(files, set(shipped)):
        more = f" and {len(dropped) - 3} more" * (len(dropped) > 3)
        say(f"Notice: the build backend of {folder.name} leaves out {', '.join(dropped[:3])}{more}")
        chooser.left_out |= dict.fromkeys(dropped, "the build backend did not take it")
    return wheel


def _is_copied(file: Path) -> bool:
    return file.stat().st_size <= _LARGEST_COPIED_BYTES


def _build(folder: Path, files: Files, build_cache: BuildCache) -> CachedBuild:
    say(f"Building {folder.name}")
    with build_cache.wheel_cache.drafts() as drafts:
        copy = drafts / "source" / folder.name
        for name, file in files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copy if _is_copied(file) else os.symlink)(file, copy / name)
        (copy / ".gitignore").touch()  # or a backend would look for one further up
        run_uv(
            *("build", "--wheel", "--no-sources", "--python", sys.executable, "-o", drafts, copy),
            folder=folder,
            indexes=indexes_for(folder),
            trouble=f"{folder} could not be built from a copy of it, which has no dotfiles",
            env=_SETTINGS | {"GIT_CEILING_DIRECTORIES": str(drafts)},
        )
        return CachedBuild(tuple(map(build_cache.wheel_cache.add, drafts.glob("*.whl"))), (), {})


def _dropped_by_backend(files: Files, shipped: set[str]) -> list[str]:
    """Files that lie inside a package that ships, but do not ship themselves."""
    packages = tuple({name.partition("/")[0] + "/" for name in shipped if "/" in name})
    as_installed = {name.removeprefix("src/"): name for name in files}
    return [
        name
        for installed, name in as_installed.items()
        if installed.startswith(packages)
        and installed not in shipped
        and not name.endswith(_NOT_DATA)
    ]
