"""An object store cannot rename. A file is one write, and for a folder the manifest decides.

Parts carry their job's id, so the new ones lie beside the old until the manifest is replaced. What
is then left to do is noted in the staging folder beforehand.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO

from cartwheel.cluster import remote
from cartwheel.cluster.output.manifest import MANIFEST, PART_OF_A_JOB, lay_out, read_manifest
from cartwheel.cluster.output.publication import Publication
from cartwheel.model import wire
from cartwheel.model.delivery import Delivery
from cartwheel.model.files import STAGING_PREFIX, Destination, InputFile
from cartwheel.model.limits import LIMITS

_CLAIM, _INTENT = "claim", "intent"


@wire.message
class Intent:
    """For a folder: its new parts and manifests, and what they replace. For a file: its size."""

    parts: tuple[str, ...] = ()
    manifests: dict[str, bytes] | None = None
    replaced: tuple[str, ...] = ()
    size: int = 0
    replaced_version: str | None = None


class ObjectStaging:
    def __init__(self, place: str) -> None:
        self.url = place

    def make(self) -> None:
        remote.write(f"{self.url}/{_CLAIM}", b"")

    def is_reachable(self) -> bool:
        with suppress(OSError):
            return remote.stat(f"{self.url}/{_CLAIM}") is not None
        return False

    def add(self, file: Path) -> None:
        remote.upload(file, url := f"{self.url}/{file.name}")
        if not self.is_reachable():  # the job has ended meanwhile
            remote.remove(url)

    def sizes(self) -> dict[str, int]:
        return {name: entry.size for name, entry in remote.files_under(self.url).items()}

    def receiving(self, name: str) -> AbstractContextManager[BinaryIO]:
        return remote.writing(f"{self.url}/{name}")


class ObjectPublication(Publication):
    staging: ObjectStaging

    def __init__(self, job: str, destination: Destination, suffix: str) -> None:
        super().__init__(job, destination, suffix)
        self._url, self.staging = destination.path, ObjectStaging(destination.staging)
        self._intent_url = f"{destination.staging}/{_INTENT}"

    def is_published(self) -> bool:
        if self._destination.is_folder:
            return self._manifest()[0] == self._job
        intent, found = self._intent(), remote.stat(self._url)
        if intent is None or found is None:
            return False
        return found.size == intent.size and found.version != intent.replaced_version

    def settle(self) -> None:
        with suppress(OSError):
            # Without its claim, no attempt adds to it.
            remote.remove(f"{self.staging.url}/{_CLAIM}")
            if (intent := self._intent()) and intent.manifests:
                spare = set(intent.parts)
                if self.is_published():
                    for name in intent.manifests.keys() - {MANIFEST}:
                        remote.write(f"{self._url}/{name}", intent.manifests[name])
                    spare = set(intent.replaced) - set(intent.manifests)
                remote.each(remote.remove, [f"{self._url}/{name}" for name in sorted(spare)])
            remote.remove_under(self.staging.url)

    def _publish(self, delivery: Delivery, inputs: Iterable[InputFile]) -> None:
        if not self._destination.is_folder:
            self._replaced(inputs)
            return self._join(delivery)
        ending = f"{self._job}.{self._suffix}"
        parts, manifests = lay_out(
            delivery, self._job, self._suffix, lambda n: f"part-{n:05}-{ending}"
        )
        remote.write(self._intent_url, wire.encode(Intent(tuple(parts), manifests)))
        remote.each(
            lambda name: remote.copy(
                f"{self.staging.url}/{parts[name].name}", f"{self._url}/{name}"
            ),
            parts,
        )
        replaced = self._replaced(inputs)
        intent = Intent(tuple(parts), manifests, tuple(set(replaced or ()) - set(parts)))
        remote.write(self._intent_url, wire.encode(intent))
        try:
            is_there = MANIFEST in (replaced or ())
            return remote.write(f"{self._url}/{MANIFEST}", manifests[MANIFEST], replace=is_there)
        except FileExistsError:
            raise self._exists() from None

    def _join(self, delivery: Delivery) -> None:
        parts, old = list(delivery.parts()), remote.stat(self._url)
        intent = Intent(
            size=sum(p.size for p in parts), replaced_version=old.version if old else None
        )
        remote.write(self._intent_url, wire.encode(intent))
        if len(parts) == 1:
            return remote.copy(f"{self.staging.url}/{parts[0].name}", self._url)
        step = LIMITS.blocks_ahead * LIMITS.block_bytes
        with remote.writing(self._url) as whole:
            for part in parts:
                for start in range(0, part.size, step):
                    end = min(start + step, part.size)
                    whole.write(remote.read(f"{self.staging.url}/{part.name}", start, end))
        return None

    def _replaced(self, inputs: Iterable[InputFile]) -> set[str] | None:
        entry = remote.stat(self._url)
        # Some tools mark a folder by an empty object of its name.
        is_file = entry is not None and not (self._destination.is_folder and not entry.size)
        listed = self._manifest()[1]
        # A part that no manifest lists is of a job that is publishing, or was killed at it.
        names = {
            name
            for name in remote.files_under(self._url)
            if name in listed
            or not (PART_OF_A_JOB.fullmatch(name) or name.startswith(STAGING_PREFIX))
        }
        if not is_file and not names:
            return None
        for file in inputs:
            if f"{remote.canonical(file.path)}/".startswith(f"{remote.canonical(self._url)}/"):
                raise self._is_an_input(file)
        if is_file == self._destination.is_folder:
            raise self._is_another_kind()
        if not self._destination.overwrite:
            raise self._exists()
        if self._destination.is_folder and (strangers := names - listed):
            raise self._holds_a_stranger(min(strangers))
        return names

    def _manifest(self) -> tuple[str | None, set[str]]:
        with suppress(FileNotFoundError):
            return read_manifest(remote.read(f"{self._url}/{MANIFEST}"))
        return None, set()

    def _intent(self) -> Intent | None:
        with suppress(FileNotFoundError):
            return wire.decode(remote.read(self._intent_url), Intent)
        return None
