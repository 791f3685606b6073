"""On a disk, one rename makes the new output appear.

A publisher works in a folder of its own inside the staging folder, and an old output is moved there
too. Its successor renames that folder, so if it was only frozen, nothing that it tries will work.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cartwheel.cluster.folders import sync
from cartwheel.cluster.output.manifest import MANIFEST, lay_out, read_manifest
from cartwheel.cluster.output.publication import Publication
from cartwheel.model.delivery import Delivery, Part
from cartwheel.model.failures import Refused
from cartwheel.model.files import Destination, InputFile, is_url
from cartwheel.model.limits import MiB

_PUBLISHER, _NEW, _NEW_INODE, _OLD = "publisher-", "new", "new-inode", "old"


class DiskStaging:
    def __init__(self, place: str) -> None:
        self.folder = Path(place)

    def make(self) -> None:
        self.folder.mkdir(exist_ok=True)

    def is_reachable(self) -> bool:
        """Only for its owner, who must end up owning the output."""
        with suppress(OSError):
            return self.folder.stat().st_uid == os.geteuid() and os.access(self.folder, os.W_OK)
        return False

    def add(self, file: Path) -> None:
        _link_or_copy(file, self.folder / file.name)
        sync(self.folder / file.name)

    def sizes(self) -> dict[str, int]:
        found = {}
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                found[path.name] = path.stat().st_size
        return found

    @contextmanager
    def receiving(self, name: str) -> Iterator[BinaryIO]:
        with (draft := self.folder / f"{name}-{os.urandom(4).hex()}").open("xb") as file:
            yield file
        sync(draft)
        draft.replace(self.folder / name)


class DiskPublication(Publication):
    staging: DiskStaging

    def __init__(self, job: str, destination: Destination, suffix: str) -> None:
        super().__init__(job, destination, suffix)
        self._path, self.staging = Path(destination.path), DiskStaging(destination.staging)

    def missing(self, delivery: Delivery) -> list[Part]:
        first, missing = next(delivery.parts()), super().missing(delivery)
        is_joined = self.staging.sizes().get(first.name, 0) > first.size
        return missing[1:] if is_joined and not self._destination.is_folder else missing

    def is_published(self) -> bool:
        return any(map(self._has_published, self.staging.folder.glob(f"{_PUBLISHER}*")))

    def _has_published(self, work: Path) -> bool:
        with suppress(OSError):
            return (work / _NEW_INODE).read_text() == str(self._path.lstat().st_ino)
        return False

    def settle(self) -> None:
        # Renamed first, so that a late attempt or publisher has nowhere to write.
        ending = self.staging.folder.with_name(f"{self.staging.folder.name}-ending")
        for rename in (False, True):
            with suppress(OSError):
                if rename and self.staging.is_reachable():
                    self.staging.folder.rename(ending)
                if not DiskStaging(str(ending)).is_reachable():
                    continue
                for work in ending.glob(f"{_PUBLISHER}*"):
                    self._dispose_of_old(work)
                shutil.rmtree(ending)

    def _dispose_of_old(self, work: Path) -> None:
        if not (old := work / _OLD).exists():
            return
        if self._has_published(work):
            listed = _listed_in(old)
            # Longer names first, so a folder follows its files. The manifest goes last.
            for name in sorted(
                listed, key=lambda name: (name != MANIFEST, len(name)), reverse=True
            ):
                with suppress(OSError):
                    if ".." not in Path(name).parts and not os.path.isabs(name):
                        (os.rmdir if name.endswith("/") else os.unlink)(old / name)
            if not any(old.iterdir()):
                return
        is_vacant = not os.path.lexists(self._path)
        old.rename(self._path if is_vacant else f"{self._path}.replaced-by-{self._job}")

    def _publish(self, delivery: Delivery, inputs: Iterable[InputFile]) -> None:
        work = self._take_over(delivery.epoch)
        if self._has_published(work):
            return
        self._dispose_of_old(work)
        (work / _NEW_INODE).unlink(missing_ok=True)
        if (new := work / _NEW).is_dir():
            shutil.rmtree(new)
        new.unlink(missing_ok=True)
        if self._destination.is_folder:
            self._gather(delivery, new)
        else:
            self._join(list(delivery.parts()), new)
        _write(work / _NEW_INODE, str(new.stat().st_ino).encode())
        # Missing parents are made only now, so that a failed job leaves none behind.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Checked again, because the job may have taken hours.
        if self._replaced(inputs) is None:
            self._create(new)
        else:
            shutil.copymode(self._path, new)  # a private output stays private
            if self._destination.is_folder:
                self._path.rename(work / _OLD)
            new.replace(self._path)
        sync(self._path.parent)

    def _take_over(self, epoch: int) -> Path:
        work = self.staging.folder / f"{_PUBLISHER}{epoch}"
        for earlier in self.staging.folder.glob(f"{_PUBLISHER}*"):
            if int(earlier.name.removeprefix(_PUBLISHER)) > epoch:
                raise Refused("a later master has taken over")
            earlier.rename(work)
        work.mkdir(exist_ok=True)
        return work

    def _gather(self, delivery: Delivery, new: Path) -> None:
        suffix = self._suffix
        parts, manifests = lay_out(delivery, self._job, suffix, lambda n: f"part-{n:05}.{suffix}")
        for name in manifests:
            (new / name).parent.mkdir()
        for name, part in parts.items():
            _link_or_copy(self.staging.folder / part.name, new / name)
        for name, data in manifests.items():
            _write(new / name, data)
            sync((new / name).parent)

    def _join(self, parts: Sequence[Part], new: Path) -> None:
        """The first part grows into the whole. By offset, so doing it twice does no harm."""
        _link_or_copy(self.staging.folder / parts[0].name, new)
        with new.open("r+b") as whole:
            whole.seek(parts[0].size)
            for part in parts[1:]:
                with (self.staging.folder / part.name).open("rb") as file:
                    shutil.copyfileobj(file, whole, MiB)
            whole.truncate()
        sync(new)

    def _create(self, new: Path) -> None:
        """A link, unlike a rename, fails if another job has just published a file there."""
        try:
            os.link(new, self._path)
        except FileExistsError:
            raise self._exists() from None
        except OSError:  # a folder, which renames only onto nothing; or a disk without links
            new.rename(self._path)

    def _replaced(self, inputs: Iterable[InputFile]) -> set[str] | None:
        path = self._path
        if not os.path.lexists(path):
            return None
        self._refuse_replacing(inputs)
        if not (path.is_dir() if self._destination.is_folder else path.is_file()):
            raise self._is_another_kind()
        if not self._destination.overwrite:
            raise self._exists()
        listed = _listed_in(path)
        for file in path.rglob("*"):
            name = str(file.relative_to(path))
            if file.is_symlink() or (f"{name}/" if file.is_dir() else name) not in listed:
                raise self._holds_a_stranger(name)
        return listed

    def _refuse_replacing(self, inputs: Iterable[InputFile]) -> None:
        # By inode, so that no other spelling of the path gets past.
        target = self._path.stat()
        checked: set[str] = set()
        for file in inputs:
            path = file.path
            while path not in checked and not is_url(path):
                checked.add(path)
                with suppress(OSError):
                    if os.path.samestat(os.stat(path), target):
                        raise self._is_an_input(file)
                path = os.path.dirname(path)


def _listed_in(folder: Path) -> set[str]:
    with suppress(OSError):
        return read_manifest((folder / MANIFEST).read_bytes())[1]
    return set()


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileNotFoundError:
        raise
    except OSError:
        shutil.copyfile(source, target)
        sync(target)


def _write(path: Path, data: bytes) -> None:
    path.write_bytes(data)
    sync(path)
