"""Resolves a plugin's dependencies for the workers, and puts their wheels on the client's shelf."""

import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w
from packaging.utils import canonicalize_name

from cartwheel.client.console.text import say
from cartwheel.client.dependencies.index_config import indexes_for, local_path
from cartwheel.client.dependencies.lock_files import read_toml, sha256s_in
from cartwheel.client.dependencies.requirements import Declared
from cartwheel.client.dependencies.uv import run_uv
from cartwheel.client.wheels.build_cache import BuildCache, CachedBuild, stamps
from cartwheel.client.wheels.reader import shelve_copy
from cartwheel.client.wheels.repack import repack
from cartwheel.common.storage.local_files import digest_of
from cartwheel.common.wheels.interpreters import (
    interpreters,
    named_pythons,
    this_interpreter,
    wheel_fits,
)
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.environment import Interpreter, Wheel

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")

Package = dict[str, Any]
# The requirements of each local project whose backend computes them, by the project's name
Computed = dict[str, list[str]]


def resolve(
    declared: Declared,
    target: Interpreter,
    same_as: Sequence[str],
    computed: Computed,
    build_cache: BuildCache,
) -> CachedBuild:
    """`same_as` pins the versions that the job has on its other platforms."""
    resolver = _Resolver(declared, target, same_as, computed, build_cache)
    key = "dependencies", declared, target, same_as, computed, resolver.indexes.settings
    return build_cache.recall(key, resolver.run)


class _Resolver:
    def __init__(
        self,
        declared: Declared,
        target: Interpreter,
        same_as: Sequence[str],
        computed: Computed,
        build_cache: BuildCache,
    ) -> None:
        self._declared, self._target, self._same_as = declared, target, same_as
        self._build_cache, self._wheel_cache = build_cache, build_cache.wheel_cache
        self._refreshed = list(computed)  # what uv must not take from its own cache
        self._where = f"Python {target.minor} on {target.platform}"
        self.indexes = indexes_for(declared.folder, names_own_index=declared.names_own_index)

    def run(self) -> CachedBuild:
        say(f"Resolving dependencies for {self._where}")
        watched = stamps([*self.indexes.folders, *self._declared.watched])
        wheels, projects, remote = [], [], []
        with self._wheel_cache.drafts() as work:
            for package in self._compile(work):
                if "directory" in package:
                    project = (work / package["directory"]["path"]).resolve()
                    projects.append(str(project))
                    watched |= stamps(project / name for name in _PROJECT_FILES)
                elif file := self._local_wheel(package, work):
                    # Not through uv, whose cache knows a local wheel only by its name and version.
                    watched |= stamps([file])
                    self._check_hashes(package, [digest_of(file)])
                    wheels.append(shelve_copy(file, self._wheel_cache))
                else:
                    watched |= stamps(_local_files(package, work))
                    self._check_hashes(package, sha256s_in(package))
                    remote.append(package)
            moving = [package["name"] for package in remote if self._may_move(package)]
            self._refreshed += moving
            if remote:
                key = (
                    "fetched",
                    self._target,
                    remote,
                    [stamps(_local_files(p, work)) for p in remote],
                )
                wheels += self._build_cache.recall(key, lambda: self._fetch(remote, work)).wheels
        for wheel in wheels:
            refuse_misfit(wheel, self._target)
        wheels.sort(key=lambda wheel: wheel.filename)
        return CachedBuild(tuple(wheels), tuple(projects), watched, may_have_moved=bool(moving))

    def _may_move(self, package: Package) -> bool:
        """A git branch, or a URL whose content nothing vouches for, is looked up at each submit."""
        if vcs := package.get("vcs"):
            return not vcs["commit-id"].startswith(vcs.get("requested-revision") or "-")
        url = package.get("archive", {}).get("url", "")
        is_vouched_for = self._declared.pins.hashes.get(canonicalize_name(package["name"]))
        return url.startswith("http") and not is_vouched_for

    def _uv(self, *arguments: str | Path, work: Path, trouble: str) -> None:
        # What has no wheel is built by this interpreter, so it had better be of the job's version.
        same_minor = self._target.minor == this_interpreter().minor
        builder = sys.executable if same_minor else _find_python(self._target.minor)
        target = (
            "--python-version",
            self._target.version,
            "--python-platform",
            self._target.platform,
        )
        run_uv(
            *("pip", *arguments, "--python", builder, *target),
            *(f"--refresh-package={name}" for name in self._refreshed),
            *("--project", work) * self._declared.has_uv_settings,
            folder=self._declared.folder,
            indexes=self.indexes,
            trouble=trouble,
        )

    def _compile(self, work: Path) -> list[Package]:
        source, pins = self._declared.source, self._declared.pins
        if not isinstance(source, Path):
            (work / "pyproject.toml").write_text(source or "")
            source = work / "pyproject.toml"
        lists = {
            "--excludes": ["cartwheel"],
            "--constraints": [*pins.versions, *self._same_as],
            "--overrides": [self._at_commit(*commit) for commit in pins.commits],
        }
        options = []
        for option, lines in lists.items():
            if lines:
                (work / f"{option[2:]}.txt").write_text("\n".join(lines))
                options.append(f"{option}={work / option[2:]}.txt")
        self._uv(
            *("compile", "--quiet", str(source), *options, f"--output-file={work}/pylock.toml"),
            work=work,
            trouble=f"the plugin's dependencies cannot be resolved for {self._where}"
            + f". {pins.origin}" * bool(pins.versions),
        )
        return list(read_toml(work / "pylock.toml").get("packages", ()))

    def _at_commit(self, name: str, extras: list[str], url: str) -> str:
        """An override replaces the whole requirement, so it must repeat the extras."""
        spelling = re.sub("-", "[-_.]", name)
        asked = re.findall(rf"(?i)\b{spelling} *\[([\w, .-]+)\]", str(self._declared))
        return f"{name}[{','.join([*extras, *asked])}] @ {url}"

    def _local_wheel(self, package: Package, work: Path) -> Path | None:
        wheels = [file for file in _local_files(package, work) if file.suffix == ".whl"]
        return next((file for file in wheels if wheel_fits(file.name, self._target)), None)

    def _check_hashes(self, package: Package, found: list[str]) -> None:
        locked = self._declared.pins.hashes.get(canonicalize_name(package["name"]))
        if not locked or not found:
            return
        if not set(found) & set(locked):
            raise InvalidRequest(
                f"{package['name']} {package.get('version', '')} does not match its locked hash. "
                "If you trust the file that the index has now, lock again"
            )
        # uv checks what it fetches against these, so leave it only files that the lock vouches for.
        package["wheels"] = [w for w in package.get("wheels", ()) if {*sha256s_in(w)} & {*locked}]
        if not {*sha256s_in(package.get("sdist"))} & {*locked}:
            package.pop("sdist", None)

    def _fetch(self, packages: list[Package], work: Path) -> CachedBuild:
        unmarked = [
            {k: v for k, v in package.items() if k != "marker" and v} for package in packages
        ]
        lock = {"lock-version": "1.0", "created-by": "cartwheel", "packages": unmarked}
        (work / "pylock.toml").write_text(tomli_w.dumps(lock))
        unbuilt = [package["name"] for package in packages if not package.get("wheels")]
        prefix = work / "installed"
        self._uv(
            *("install", "--preview-features=pylock", "--link-mode=copy", "--no-compile-bytecode"),
            *("--prefix", prefix, "--requirements", work / "pylock.toml"),
            work=work,
            trouble=f"the plugin's dependencies cannot be fetched for {self._where}"
            + f". These have no wheel, and must be built here: {', '.join(unbuilt)}"
            * bool(unbuilt),
        )
        infos = prefix.glob("lib/*/site-packages/*.dist-info")
        with ThreadPoolExecutor() as pool:
            wheels = pool.map(lambda info: self._wheel_cache.add(repack(prefix, info, work)), infos)
            return CachedBuild(tuple(wheels), (), {})


def refuse_misfit(wheel: Wheel, target: Interpreter) -> None:
    if not wheel_fits(wheel.filename, target):
        raise InvalidRequest(
            f"{wheel.filename} does not run on the workers' Python {target.minor} on "
            f"{target.platform}. Get a wheel for them, or submit from a machine like theirs"
        )


def _local_files(package: Package, work: Path) -> list[Path]:
    files = [*package.get("wheels", ()), package.get("archive"), package.get("sdist")]
    places = [file.get("path") or file["url"] for file in files if file]
    return [path.resolve() for place in places if (path := local_path(place, work))]


def _find_python(minor: str) -> str:
    """Failing that, this one: it builds pure Python just as well."""
    for name in [*named_pythons(), f"python{minor}"]:
        with suppress(InvalidRequest):
            for interpreter, path in interpreters([name]).items():
                if interpreter.minor == minor:
                    return path
    return sys.executable
