"""What publishing is, on a disk or an object store."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, Protocol
from zlib import crc32

from cartwheel.cluster.remote import reason
from cartwheel.model.delivery import Delivery, Part
from cartwheel.model.failures import Failed, Failure, JobError, Refused, RunsLost
from cartwheel.model.files import Destination, InputFile

# Gives a part from the worker that holds it, or raises Failed.
ReadPart = Callable[[Part], Iterable[bytes]]


def lost(part: Part, why: str) -> Failed:
    return Failed(RunsLost(f"the part of {part.name} cannot be read: {why}", (part.run,)))


def verified(part: Part, read: ReadPart) -> Iterator[bytes]:
    size = checksum = 0
    for data in read(part):
        size, checksum = size + len(data), crc32(data, checksum)
        yield data
    if (size, checksum) != (part.size, part.checksum):
        raise lost(part, "it is missing or damaged")


class Staging(Protocol):
    def make(self) -> None: ...

    def is_reachable(self) -> bool: ...

    def add(self, file: Path) -> None:
        """Under the file's own name. The file stays."""

    def sizes(self) -> dict[str, int]: ...

    def receiving(self, name: str) -> AbstractContextManager[BinaryIO]: ...


class Publication(ABC):
    staging: Staging

    def __init__(self, job: str, destination: Destination, suffix: str) -> None:
        self._job, self._destination, self._suffix = job, destination, suffix

    def check(self, inputs: Iterable[InputFile]) -> None:
        """Raises Refused if the output could not be published as things stand."""
        try:
            self._replaced(inputs)
        except OSError as error:
            raise self._unwritable(error) from None

    def prepare(self) -> None:
        try:
            self.staging.make()
        except OSError as error:
            raise self._unwritable(error) from None

    def publish(
        self, delivery: Delivery, inputs: Iterable[InputFile], read: ReadPart
    ) -> Failure | None:
        """After a failure, `settle` leaves at the destination what was there."""
        try:
            if not self.is_published():
                for part in self.missing(delivery):
                    with self.staging.receiving(part.name) as file:
                        file.writelines(verified(part, read))
                self._publish(delivery, inputs)
        except Failed as failed:
            return failed.failure
        except (Refused, OSError) as error:
            return JobError(f"the output could not be published: {error}")
        return None

    def missing(self, delivery: Delivery) -> list[Part]:
        sizes = self.staging.sizes()
        return [part for part in delivery.parts() if sizes.get(part.name) != part.size]

    @abstractmethod
    def is_published(self) -> bool:
        """Known until `settle`."""

    @abstractmethod
    def settle(self) -> None:
        """Leave the old output or the new, whole, and nothing else. It never raises."""

    @abstractmethod
    def _replaced(self, inputs: Iterable[InputFile]) -> set[str] | None:
        """What publishing would remove from inside the destination. None if nothing is there."""

    @abstractmethod
    def _publish(self, delivery: Delivery, inputs: Iterable[InputFile]) -> None: ...

    def _unwritable(self, error: OSError) -> Refused:
        return Refused(
            f"cannot write the output {self._destination.path} ({reason(error)}). "
            "Choose another with -o"
        )

    def _exists(self) -> Refused:
        path = self._destination.path
        return Refused(f"{path} already exists. Choose another output, or add --overwrite")

    def _is_an_input(self, file: InputFile) -> Refused:
        return Refused(
            f"the output {self._destination.path} would replace the input {file.source}. "
            "Choose an output outside the inputs"
        )

    def _is_another_kind(self) -> Refused:
        kind = "a folder of parts" if self._destination.is_folder else "a file"
        return Refused(
            f"the output would be {kind}, but {self._destination.path} exists and is not one. "
            "Choose another output; a name with a format's suffix, such as .tsv, makes one file"
        )

    def _holds_a_stranger(self, name: str) -> Refused:
        return Refused(
            f"{self._destination.path} holds {name}, which no job wrote there, so it is not "
            "replaced. Move that away, or choose another output"
        )
