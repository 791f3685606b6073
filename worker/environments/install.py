"""Unpacks a job's side files. An installer would lose empty folders, and refuse odd names."""

import os
import shutil
import stat
import zipfile
from pathlib import Path

from cartwheel.model.job.side_files import path_of


def unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = folder / path_of(member.filename)
            (path if member.is_dir() else path.parent).mkdir(parents=True, exist_ok=True)
            if not member.is_dir():
                with archive.open(member) as packed, path.open("xb") as file:
                    shutil.copyfileobj(packed, file)
                path.chmod(stat.S_IMODE(member.external_attr >> 16))


def forbid_writing(folder: Path) -> None:
    for parent, _, files in os.walk(folder):
        for path in (parent, *(os.path.join(parent, name) for name in files)):
            os.chmod(path, 0o555 if os.stat(path).st_mode & stat.S_IXUSR else 0o444)
