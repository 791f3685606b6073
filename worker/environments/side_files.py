"""Lays out a job's side files as hard links into the cache, so that all jobs share one copy."""

import os
import shutil
import stat
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cartwheel.common.storage.local_files import locked
from cartwheel.common.storage.seals import is_sealed, seal
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model.job.environment import SidePiece, Wheel
from cartwheel.model.job.request import SIDE_FILES
from cartwheel.model.job.side_files import BUNDLE, path_of


@contextmanager
def laid_out(pieces: Sequence[SidePiece], cache: WheelCache) -> Iterator[Path]:
    """Give a read-only folder of the side files, and hold their pieces. Raises OSError."""
    with cache.holding([piece.content for piece in pieces]), cache.drafts() as drafts:
        top = drafts / SIDE_FILES
        top.mkdir()
        for piece in pieces:
            if not cache.has_intact(piece.content):
                raise OSError("the copy of a side file is missing or damaged")
            if piece.content.filename == BUNDLE:
                _link_bundle(piece.content, cache, _inside(top, piece.place))
            else:
                _link(cache.path(piece.content), _inside(top, piece.place))
        for folder, _, _ in os.walk(top):
            seal(folder, is_executable=True)
        yield top


def _link_bundle(bundle: Wheel, cache: WheelCache, folder: Path) -> None:
    """Link the bundle's files. One is unpacked only if no earlier job has left it sealed."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(cache.lock_of(bundle)), zipfile.ZipFile(cache.path(bundle)) as archive:
        unpacked = cache.unpacked(bundle)
        if not any(unpacked.iterdir()):
            cache.make_room(cache.path(bundle).stat().st_size)
        for number, member in enumerate(archive.infolist()):
            place = _inside(folder, path_of(member.filename))
            if member.is_dir():
                place.mkdir(parents=True, exist_ok=True)
                continue
            copy = unpacked / str(number)
            # These are not synced, so a power cut may leave one sealed but short.
            if not (is_sealed(copy, bundle.digest) and copy.stat().st_size == member.file_size):
                copy.unlink(missing_ok=True)
                with archive.open(member) as packed, copy.open("xb") as file:
                    shutil.copyfileobj(packed, file)
                is_executable = bool(member.external_attr >> 16 & stat.S_IXUSR)
                seal(copy, bundle.digest, is_executable=is_executable)
            _link(copy, place)


def _link(copy: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(copy, place)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(copy, place)


def _inside(folder: Path, name: str) -> Path:
    if name.startswith("/") or ".." in name.split("/"):
        raise OSError(f"the side file {name} lies outside its folder")
    return folder / name
