"""Writes wheels. The same files always give the same bytes."""

import re
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipInfo

from wheel.wheelfile import WheelFile

from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, MiB

_WHEEL = "Wheel-Version: 1.0\nGenerator: cartwheel\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_FASTEST = 1


class UndatedWheel(WheelFile):  # type: ignore[misc]
    """A wheel whose members are all dated 1980, where WheelFile would use the clock."""

    def writestr(self, name: str, data: Any, *, executable: bool = False) -> None:
        member = ZipInfo(name)
        member.compress_type = ZIP_DEFLATED
        member._compresslevel = _FASTEST  # type: ignore[attr-defined]  # public only from 3.13
        member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
        super().writestr(member, data)

    def add_file(self, name: str, file: Path) -> None:
        self.writestr(name, file.read_bytes(), executable=bool(file.stat().st_mode & stat.S_IXUSR))

    def add_metadata(self) -> None:
        metadata = f"Metadata-Version: 2.1\nName: {self.parsed_filename['name']}\nVersion: 0\n"
        self.writestr(f"{self.dist_info_path}/METADATA", metadata)
        self.writestr(f"{self.dist_info_path}/WHEEL", _WHEEL)


def build_wheel(name: str, files: Mapping[str, Path], folder: Path) -> Path:
    check_size({name: file.stat().st_size for name, file in files.items()})
    project = "_".join(["cartwheel_plugin", *re.findall(r"[a-z0-9]+", name.lower()[:60])])
    path = folder / f"{project}-0-py3-none-any.whl"
    with UndatedWheel(path, "w") as wheel:
        for member, file in sorted(files.items()):
            wheel.add_file(member, file)
        wheel.add_metadata()
    return path


def check_size(sizes: Mapping[str, int]) -> None:
    if sum(sizes.values()) > LIMITS.plugin_bytes:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        raise InvalidRequest(
            f"a plugin may be at most {LIMITS.plugin_bytes // MiB} MiB. Move data out of it; its "
            f"largest files are {', '.join(f'{n} ({sizes[n] // MiB} MiB)' for n in largest)}"
        )
