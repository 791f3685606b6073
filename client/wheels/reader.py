"""Reads wheels, and refuses one that is damaged."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import Any

from packaging.utils import parse_wheel_filename
from wheel.wheelfile import WheelError, WheelFile

from cartwheel.common.storage.local_files import digest_of
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.environment import Wheel
from cartwheel.model.limits import MiB

_DAMAGE = (WheelError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, RuntimeError)


@dataclass(frozen=True)
class WheelContents:
    sizes: dict[str, int]
    requires: list[str]
    requires_python: str


@contextmanager
def open_wheel(path: Path) -> Iterator[Any]:
    """Open the wheel as a zip file that checks each member against RECORD as it is read."""
    try:
        parse_wheel_filename(path.name)
        with WheelFile(path) as wheel:
            yield wheel
    except _DAMAGE as error:
        raise InvalidRequest(
            f"{path.name} is damaged, or is not a wheel ({error}). Build it again"
        ) from None


def contents_of(path: Path) -> WheelContents:
    with open_wheel(path) as wheel:
        files = (m for m in wheel.infolist() if not m.is_dir() and ".dist-info/" not in m.filename)
        sizes = {file.filename: file.file_size for file in files}
        metadata = BytesHeaderParser().parsebytes(wheel.read(f"{wheel.dist_info_path}/METADATA"))
    requires = metadata.get_all("Requires-Dist", [])
    return WheelContents(sizes, requires, metadata.get("Requires-Python", ""))


def verify_and_cache(path: Path, cache: WheelCache) -> Wheel:
    """Copy a user's wheel into the cache, after checking it against its RECORD, as uv does not."""
    with open_wheel(path) as archive:
        wheel = Wheel(path.name, digest_of(path))
        if cache.keep([wheel]):
            return wheel
        for member in archive.infolist():
            with archive.open(member) as file:
                while file.read(MiB):
                    continue
    with cache.drafts() as drafts:
        return cache.add(Path(shutil.copyfile(path, drafts / path.name)))


def name_and_version(wheel: Wheel) -> tuple[str, str]:
    name, version, *_ = parse_wheel_filename(wheel.filename)
    return name, str(version)
