"""Reads wheels that others have built."""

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

from cartwheel.client.packaging.static_analysis import defines_job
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
def _opened(path: Path) -> Iterator[Any]:
    try:
        parse_wheel_filename(path.name)
        with WheelFile(path) as wheel:
            yield wheel
    except _DAMAGE as error:
        raise InvalidRequest(
            f"{path.name} is damaged, or is not a wheel ({error}). Build it again"
        ) from None


def contents_of(path: Path) -> WheelContents:
    with _opened(path) as wheel:
        members = [
            m for m in wheel.infolist() if not m.is_dir() and ".dist-info/" not in m.filename
        ]
        metadata = BytesHeaderParser().parsebytes(wheel.read(f"{wheel.dist_info_path}/METADATA"))
    return WheelContents(
        {member.filename: member.file_size for member in members},
        metadata.get_all("Requires-Dist", []),
        metadata.get("Requires-Python", ""),
    )


def modules_with_jobs(path: Path, members: list[str]) -> list[str]:
    with _opened(path) as wheel:
        return [member for member in members if defines_job(wheel.read(member))]


def shelve_copy(path: Path, wheel_cache: WheelCache) -> Wheel:
    """Installers do not check a wheel against its RECORD, so that is done here."""
    with _opened(path) as wheel:
        if wheel_cache.keep([known := Wheel(path.name, digest_of(path))]):
            return known
        for member in wheel.infolist():
            with wheel.open(member) as file:
                while file.read(MiB):
                    continue
    with wheel_cache.drafts() as drafts:
        return wheel_cache.add(Path(shutil.copyfile(path, drafts / path.name)))


def name_and_version(wheel: Wheel) -> tuple[str, str]:
    name, version, *_ = parse_wheel_filename(wheel.filename)
    return name, str(version)
