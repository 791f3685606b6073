"""What publishing is, on a disk or an object store.

Each try at it makes a *draft* in the staging folder, and the destination changes only by a rename
or a copy from there. To *close* a draft is to take that source away, and then to complete or undo
what it has begun. Anybody may do so at any time, and its publisher can do nothing afterwards.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, Protocol
from zlib import crc32

from cartwheel.common.commit.existing_output import outputs_among
from cartwheel.common.storage.object_store import reason
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, Part
from cartwheel.model.execution.failures import JobError, RunsLost, TaskFailure, TaskFailureError
from cartwheel.model.job.inputs import InputFile
from cartwheel.model.job.outputs import STAGING_PREFIX, Destination, objection_to_replacing
from cartwheel.model.limits import Policy

# Gives a part from the worker that holds it, or raises Failed.
ReadPart = Callable[[Part], Iterable[bytes]]

# In the staging folder: how drafts' names begin, and the mark that no more may be made
DRAFT, ABORTED = "draft-", "withdrawn"


def lost(part: Part, why: str) -> TaskFailureError:
    return TaskFailureError(RunsLost(f"the part of {part.name} cannot be read: {why}", (part.run,)))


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


class OutputCommitter(ABC):
    staging: Staging

    def __init__(self, job: str, destination: Destination, suffix: str) -> None:
        self._job, self._destination, self._suffix = job, destination, suffix

    def check(self, inputs: Iterable[InputFile]) -> tuple[str, ...]:
        """Returns the named outputs that are there. Raises Refused if no job could replace it."""
        try:
            return tuple(sorted(outputs_among(self._replaced(tuple(inputs)) or ())))
        except OSError as error:
            raise self._unwritable(error) from None

    def prepare(self) -> None:
        try:
            self.staging.make()
        except OSError as error:
            raise self._unwritable(error) from None

    def commit(
        self,
        request: CommitRequest,
        inputs: Iterable[InputFile],
        read: ReadPart,
        policy: Policy = Policy(),
    ) -> TaskFailure | None:
        """After a failure, `cleanup` leaves at the destination what was there."""
        try:
            if not self.is_committed():
                for part in self.missing(request):
                    with self.staging.receiving(part.name) as file:
                        file.writelines(verified(part, read))
                self._try_commit(request, tuple(inputs), policy)
        except TaskFailureError as failed:
            return failed.failure
        except (InvalidRequest, OSError) as error:
            with suppress(OSError):
                if self.is_committed():  # by another try, or just before the error
                    return None
            return JobError(f"the output could not be published: {error}")
        return None

    def missing(self, request: CommitRequest) -> list[Part]:
        sizes = self.staging.sizes()
        return [part for part in request.parts() if sizes.get(part.name) != part.size]

    def abort(self) -> bool:
        """Whether the output has been published. If not, it never will be. Raises OSError."""
        self._bar_drafts()
        for draft in self._drafts():
            self._close(draft)
        return self.is_committed()

    def cleanup(self) -> None:
        """Leave the old output or the new, whole, and nothing else. It never raises."""
        with suppress(OSError):
            self.abort()
            self._remove_staging()

    @abstractmethod
    def is_committed(self) -> bool:
        """Known until `cleanup`, even if another job has replaced the output since."""

    publish, withdraw, settle = commit, abort, cleanup

    def is_published(self) -> bool:
        return self.is_committed()

    def _try_commit(
        self, request: CommitRequest, inputs: Sequence[InputFile], policy: Policy
    ) -> None:
        self._replaced_by(request, inputs)  # a job that will fail must not disturb a rival
        draft = f"{DRAFT}{request.epoch}-{os.urandom(4).hex()}"
        try:
            self._make(draft, request)
            # Whoever comes later finds this draft, and whoever came before is found here.
            others = [other for other in self._drafts() if other != draft]
            if any(int(other.split("-")[1]) > request.epoch for other in others):
                raise InvalidRequest("a later master has taken over")
            if not self._takes_drafts():
                raise InvalidRequest("the job has ended")
            for other in others:
                self._close(other)
            if not self.is_committed():
                self._put_in_place(draft, request, inputs, policy)
        finally:
            self._close(draft)

    def _replaced_by(self, request: CommitRequest, inputs: Sequence[InputFile]) -> set[str] | None:
        replaced, written = self._replaced(inputs), (output.name for output in request.outputs)
        if objection := objection_to_replacing(outputs_among(replaced or ()), written):
            raise InvalidRequest(objection)
        return replaced

    @abstractmethod
    def _replaced(self, inputs: Sequence[InputFile]) -> set[str] | None:
        """What publishing would remove from inside the destination. None if nothing is there."""

    @abstractmethod
    def _make(self, draft: str, request: CommitRequest) -> None:
        """`_drafts` lists it only once it is whole."""

    @abstractmethod
    def _put_in_place(
        self, draft: str, request: CommitRequest, inputs: Sequence[InputFile], policy: Policy
    ) -> None:
        """Take the turn, check the destination again, and replace it."""

    @abstractmethod
    def _close(self, draft: str) -> None:
        """This also gives up its turn."""

    @abstractmethod
    def _drafts(self) -> list[str]: ...

    @abstractmethod
    def _bar_drafts(self) -> None: ...

    @abstractmethod
    def _takes_drafts(self) -> bool: ...

    @abstractmethod
    def _remove_staging(self) -> None: ...

    def _unwritable(self, error: OSError) -> InvalidRequest:
        return InvalidRequest(
            f"cannot write the output {self._destination.path} ({reason(error)}). "
            "Choose another with -o"
        )

    def _exists(self) -> InvalidRequest:
        path = self._destination.path
        return InvalidRequest(f"{path} already exists. Choose another output, or add --overwrite")

    def _is_an_input(self, file: InputFile) -> InvalidRequest:
        return InvalidRequest(
            f"the output {self._destination.path} would replace the input {file.source}. "
            "Choose an output outside the inputs"
        )

    def _is_another_kind(self) -> InvalidRequest:
        kind = "a folder of parts" if self._destination.is_folder else "a file"
        return InvalidRequest(
            f"the output would be {kind}, but {self._destination.path} exists and is not one. "
            "Choose another output; a name with a format's suffix, such as .tsv, makes one file"
        )

    def _is_part_of_another(self) -> InvalidRequest:
        return InvalidRequest(
            f"{self._destination.path} is part of the output in its folder, which would be "
            "damaged. Replace that folder, or choose another output"
        )

    def _lost_its_turn(self) -> InvalidRequest:
        return InvalidRequest(
            f"it stood still, and another publisher of {self._destination.path} took its turn"
        )

    def _holds_a_stranger(self, name: str) -> InvalidRequest:
        if any(part.startswith(STAGING_PREFIX) for part in name.split("/")):
            return InvalidRequest(
                f"{self._destination.path} holds {name}, of a job that is writing inside it, so it "
                "is not replaced. Wait for that job, or delete this if it was killed"
            )
        return InvalidRequest(
            f"{self._destination.path} holds {name}, which no job wrote as part of this output, "
            "so it is not replaced. Move that away, or choose another output"
        )
