"""Turns installed packages back into wheels.

uv can fetch from any index with any login, and build what has no wheel, but it only installs: no
command keeps the wheel. So it installs into a folder, and each package is packed again.
pip cannot take this over, since it ignores uv's indexes and `pip wheel` has no `--platform`.
"""

import csv
import os
import re
from email.parser import BytesHeaderParser
from importlib.metadata import Distribution, PathDistribution
from pathlib import Path

from cartwheel.client.wheels.writer import UndatedWheel

_ADDED_BY_INSTALLERS = {
    "RECORD",
    "INSTALLER",
    "REQUESTED",
    "direct_url.json",
    "uv_cache.json",
    "uv_build.json",
}
_SHEBANG = re.compile(rb"\A(#!/bin/sh\n'''exec' .*python.*\n' '''|#!.*python.*)")


def dist_info_of(distribution: Distribution) -> Path | None:
    for file in distribution.files or ():
        if file.name == "WHEEL" and len(file.parts) == 2 and file.parent.suffix == ".dist-info":
            return Path(file.locate()).parent
    return None


def wheel_name(info: Path) -> str:
    tags = BytesHeaderParser().parsebytes((info / "WHEEL").read_bytes()).get_all("Tag", [])
    columns = zip(*(tag.strip().split("-") for tag in tags), strict=True)
    return f"{_stem(info)}-{'-'.join('.'.join(sorted(set(column))) for column in columns)}.whl"


def _stem(info: Path) -> str:
    name, _, version = info.stem.rpartition("-")
    return f"{name.replace('-', '_')}-{version}"


def repack(prefix: Path, info: Path, folder: Path) -> Path:
    """Write a wheel into `folder`. `info` is the package's .dist-info, below `prefix`."""
    # The files' paths are compared with these once they have no `..`.
    prefix, info = (path.resolve() if ".." in path.parts else path for path in (prefix, info))
    stem = _stem(info)
    path = folder / wheel_name(info)
    entry_points = PathDistribution(info).entry_points
    generated = {point.name for point in entry_points if point.group.endswith("_scripts")}
    with (info / "RECORD").open(newline="", encoding="utf-8") as record:
        files = sorted({Path(os.path.normpath(info.parent / row[0])) for row in csv.reader(record)})

    with UndatedWheel(path, "w") as wheel:
        for file in files:
            is_inside = file.is_relative_to(prefix) or file.is_relative_to(info.parent)
            if not is_inside or file.parent.name == "__pycache__":
                continue
            if info in file.parents:
                if file.parent != info or file.name not in _ADDED_BY_INSTALLERS:
                    wheel.add_file(f"{stem}.dist-info/{file.relative_to(info)}", file)
            elif info.parent in file.parents:
                wheel.add_file(str(file.relative_to(info.parent)), file)
            elif file.parent != prefix / "bin":
                wheel.add_file(f"{stem}.data/data/{file.relative_to(prefix)}", file)
            elif file.name not in generated:
                script = _SHEBANG.sub(b"#!python", file.read_bytes())
                wheel.writestr(f"{stem}.data/scripts/{file.name}", script, executable=True)
    return path
