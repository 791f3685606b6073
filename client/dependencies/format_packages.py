"""Adds the packages that a job's file formats need, unless the plugin has chosen their versions."""

import importlib.metadata
import re
import sys
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cartwheel.client.dependencies.repack import repack, wheel_name
from cartwheel.client.dependencies.requirements import listed
from cartwheel.client.dependencies.resolver import resolve
from cartwheel.client.packaging.build_cache import BuildCache, CachedBuild, stamps
from cartwheel.common.wheels.interpreters import wheel_fits
from cartwheel.model.job.environment import Interpreter, Wheel
from cartwheel.model.job.request import Arguments

# In source, or in a pickle
_USES_PARQUET = re.compile(
    rb"(?m)^[^#\n]*\b(Parquet\(|import\b[^#\n]*\bParquet\b)|engine\.readers\.parquet|\x8c\x07Parquet"
)


def packages_for(arguments: Arguments, code: Sequence[Path], python: str) -> list[str]:
    """`code` is the plugin's own wheels."""
    needed = []
    if arguments.format == "parquet" or any(map(_uses_parquet, code)):
        needed.append("pyarrow")
    compressions = {arguments.compression, *(file.compression for file in arguments.files())}
    if "zst" in compressions and int(python.partition(".")[2]) < 14:
        needed.append("backports-zstd")
    return needed


def wheels_of(name: str, target: Interpreter, build_cache: BuildCache) -> tuple[Wheel, ...]:
    """The client's own copy needs no index."""
    pin = ""
    with suppress(importlib.metadata.PackageNotFoundError):
        installed = importlib.metadata.distribution(name)
        pin = f"=={installed.version}"
        for file in installed.files or ():
            info = Path(file.locate()).parent
            is_record = file.name == "WHEEL" and info.suffix == ".dist-info"
            # Only a portable build: conda's, for one, uses libraries that lie outside the package.
            if (
                is_record
                and "-linux_" not in (wheel := wheel_name(info))
                and wheel_fits(wheel, target)
            ):
                return _repacked(info, build_cache)
    return resolve(listed([name + pin], Path.cwd()), target, (), {}, build_cache).wheels


def _repacked(info: Path, build_cache: BuildCache) -> tuple[Wheel, ...]:
    def pack() -> CachedBuild:
        with build_cache.wheel_cache.drafts() as drafts:
            wheel = build_cache.wheel_cache.add(repack(Path(sys.prefix), info, drafts))
        return CachedBuild((wheel,), (), stamps([info / "RECORD"]))

    return build_cache.recall(("installed", str(info)), pack).wheels


def _uses_parquet(wheel: Path) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        code = (n for n in archive.namelist() if n.endswith((".py", "_functions.pickle")))
        return any(
            b"arquet" in (data := archive.read(n)) and _USES_PARQUET.search(data) for n in code
        )
