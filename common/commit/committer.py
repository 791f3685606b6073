"""What committing is, on a disk or an object store.

Each try at it makes a *draft* in the staging folder, and the destination changes only by a rename
or a copy from there. To *close* a draft is to take that source away, and then to complete or undo
what it has begun. Anybody may do so at any time, and its committer can do nothing afterwards.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol
from zlib import crc32

from cartwheel.common.commit.manifest import (
    MANIFEST,
    NOTHING,
    Contents,
    Listed,
    ListedPart,
    Manifest,
    UnusableManifest,
    by_path,
    listed_among,
    manifests_for,
    outputs_among,
    read_manifest,
)
from cartwheel.common.commit.tables import check_partitioning, kept_parts, tables_in
from cartwheel.common.commit.unpacking import PackedFile, damaged, parts_of
from cartwheel.common.storage.object_store import reason
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, Part
from cartwheel.model.execution.failures import JobError, TaskFailure, TaskFailureError
from cartwheel.model.job.inputs import InputFile, is_url
from cartwheel.model.job.outputs import STAGING_PREFIX, Destination, objection_to_replacing
from cartwheel.model.job.tables import Table
from cartwheel.model.limits import Policy

# Gives a part from the worker that holds it, or raises TaskFailureError.
ReadPart = Callable[[Part], Iterable[bytes]]

# Begins the name of each draft in the staging folder
DRAFT = "draft-"
# A file in the staging folder, which says that no more drafts may be made
ABORTED = "withdrawn"


def verified(part: Part, read: ReadPart) -> Iterator[bytes]:
    size = checksum = 0
    for data in read(part):
        size += len(data)
        checksum = crc32(data, checksum)
        yield data
    if (size, checksum) != (part.size, part.checksum):
        raise damaged(part)


class DestinationState(NamedTuple):
    """The named outputs and the partitioned tables that a destination holds."""

    names: tuple[str, ...] = ()
    tables: tuple[Table, ...] = ()


class FolderPlan(NamedTuple):
    """What a commit puts in an output folder, and the earlier parts that stay, by their paths."""

    parts: dict[str, PackedFile]
    manifests: dict[str, bytes]
    kept: Collection[str]

    def replaced_among(self, existing: Contents) -> list[str]:
        gone = existing.paths.keys() - {*self.parts, *self.manifests, *self.kept}
        return sorted(name for name in gone if not name.endswith("/"))


class Staging(Protocol):
    """The hidden folder in which a job's parts wait to be committed."""

    def make(self) -> None: ...

    def is_reachable(self) -> bool: ...

    def add(self, file: Path) -> None:
        """Put a copy of the file there, under the same name."""

    def sizes(self) -> dict[str, int]: ...

    def receiving(self, name: str) -> AbstractContextManager[BinaryIO]: ...


class OutputCommitter(ABC):
    """Commits one job's output, by `check`, `prepare`, `commit` or `abort`, and `cleanup`."""

    staging: Staging

    def __init__(self, job: str, destination: Destination, suffix: str) -> None:
        self._job = job
        self._destination = destination
        self._place = destination.path
        self._suffix = suffix
        # How many the destination had before the turn, which must last while they are listed again
        self._paths_found = 0

    def check(self, inputs: Iterable[InputFile]) -> DestinationState:
        """Return what is there, or refuse what this job may not replace, whatever it writes."""
        try:
            existing = self._checked_contents(tuple(inputs)) or NOTHING
        except OSError as error:
            raise self._unwritable(error) from None
        tables = tuple(listed.table for listed in tables_in(existing, self._job).values())
        return DestinationState(tuple(sorted(outputs_among(existing.paths))), tables)

    def prepare(self) -> None:
        try:
            self.staging.make()
        except OSError as error:
            raise self._unwritable(error) from None

    def commit(
        self, request: CommitRequest, inputs: Iterable[InputFile], read: ReadPart, policy: Policy
    ) -> TaskFailure | None:
        """Make the output appear. After a failure, `cleanup` restores what was there."""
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
        """Return the parts that must still be fetched from their workers."""
        sizes = self.staging.sizes()
        return [part for part in request.parts() if sizes.get(part.name) != part.size]

    def abort(self) -> bool:
        """Stop any commit for good, and return whether one had succeeded. Raises OSError."""
        self._close_drafts()
        if self.is_committed():
            return True
        # A master's cleanup removes the proof first, and may then take minutes over the old files.
        with suppress(OSError):
            return self._destination.is_folder and self._has_our_manifest()
        return False

    def cleanup(self) -> None:
        """Leave the old output or the new, whole, and nothing else. It never raises."""
        with suppress(OSError):
            self._close_drafts()
            self._remove_staging()

    @abstractmethod
    def is_committed(self) -> bool:
        """Whether a commit succeeded, even if it was replaced since. `cleanup` forgets this."""

    def _close_drafts(self) -> None:
        self._stop_drafts()
        for draft in self._drafts():
            self._close_draft(draft)

    def _has_our_manifest(self) -> bool:
        manifest = _manifest_in(self._place)
        return manifest is not None and manifest.tells_of(self._job)

    def _try_commit(
        self, request: CommitRequest, inputs: Sequence[InputFile], policy: Policy
    ) -> None:
        # A job that will fail must not disturb a rival.
        existing = self._check_replacing(request, inputs) or NOTHING
        self._paths_found = len(existing.paths)
        draft = f"{DRAFT}{request.epoch}-{os.urandom(4).hex()}"
        try:
            self._make_draft(draft, request)
            # Listed only now, so that of two racing committers at least one sees the other.
            others = [other for other in self._drafts() if other != draft]
            if any(int(other.split("-")[1]) > request.epoch for other in others):
                raise InvalidRequest("a later master has taken over")
            if not self._accepts_drafts():
                raise InvalidRequest("the job has ended")
            for other in others:
                self._close_draft(other)
            if not self.is_committed():
                self._put_in_place(draft, request, inputs, policy)
        finally:
            self._close_draft(draft)

    def _check_replacing(
        self, request: CommitRequest, inputs: Sequence[InputFile]
    ) -> Contents | None:
        """Return what the destination holds. Raise InvalidRequest if the commit may not go on."""
        existing = self._checked_contents(inputs)
        self._check_keeps_outputs(existing or NOTHING, request)
        self._kept_parts(request, existing)
        return existing

    def _checked_contents(self, inputs: Sequence[InputFile]) -> Contents | None:
        self._refuse_writing_inside_a_table()
        if existing := self._existing(inputs):
            check_partitioning(self._destination, existing, self._job)
        return existing

    def _refuse_writing_inside_a_table(self) -> None:
        """Such a job would not take turns with those that write to the table."""
        folder, _, name = self._place.rpartition("/")
        may_be_inside = bool(self._destination.partition_by) and not folder.endswith(":/")
        while may_be_inside or "=" in name + folder.rpartition("/")[2]:
            with suppress(OSError):
                if (manifest := _manifest_in(folder)) and manifest.partition_by:
                    raise InvalidRequest(
                        f"{self._place} is inside a partitioned table. To write to that, name "
                        f"{folder} and add --partition-by {','.join(manifest.partition_by)}"
                    )
            folder, _, name = folder.rpartition("/")
            may_be_inside = False

    def _check_keeps_outputs(self, existing: Contents, request: CommitRequest) -> None:
        written = (output.name for output in request.outputs)
        if objection := objection_to_replacing(outputs_among(existing.paths), written):
            raise InvalidRequest(objection)

    def _kept_parts(
        self, request: CommitRequest, existing: Contents | None
    ) -> dict[str, dict[str, ListedPart]]:
        tables = tables_in(existing, self._job)
        return kept_parts(request, self._suffix, tables, overwrite=self._destination.overwrite)

    def _plan_folder(self, request: CommitRequest, existing: Contents | None = None) -> FolderPlan:
        partition_by = self._destination.partition_by
        has_job_id = partition_by or is_url(self._place)
        ending = f"-{self._job}.{self._suffix}" if has_job_id else f".{self._suffix}"
        own = {output.name: parts_of(output, ending) for output in request.outputs}
        kept = self._kept_parts(request, existing)
        listed: dict[str, dict[str, Listed]] = {n: {**kept.get(n, {}), **own[n]} for n in own}
        manifests = manifests_for(listed, request, self._job, self._suffix, partition_by)
        return FolderPlan(by_path(own), manifests, by_path(kept))

    def _check_may_overwrite(self, *, is_same_kind: bool) -> None:
        """Check a destination that exists, as a file or a folder."""
        is_folder = self._destination.is_folder
        if not is_same_kind:
            raise InvalidRequest(
                f"the output would be {'a folder of parts' if is_folder else 'a file'}, but "
                f"{self._place} exists and is not one. Choose another output; a name with a "
                "format's suffix, such as .tsv, makes one file"
            )
        if not (self._destination.overwrite or (is_folder and self._is_a_table())):
            raise self._exists()
        if not is_folder and self._is_listed_above():
            raise InvalidRequest(
                f"{self._place} is part of the output in its folder, which would be damaged. "
                "Replace that folder, or choose another output"
            )

    def _is_a_table(self) -> bool:
        manifest = _manifest_in(self._place)
        return bool(manifest and manifest.partition_by)

    def _is_listed_above(self) -> bool:
        """Whether the nearest manifest above the destination lists it."""
        folder = self._place
        with suppress(OSError):
            while (folder := folder.rpartition("/")[0]) and not folder.endswith(":/"):
                if listed := listed_among(folder, [MANIFEST]).paths:
                    return self._place[len(folder) + 1 :] in listed
        return False

    @abstractmethod
    def _existing(self, inputs: Sequence[InputFile]) -> Contents | None:
        """Return what the destination holds, or None if it is absent.

        Raises InvalidRequest if no job may replace it.
        """

    @abstractmethod
    def _make_draft(self, draft: str, request: CommitRequest) -> None:
        """Make the draft, so that `_drafts` lists it only once it is whole."""

    @abstractmethod
    def _put_in_place(
        self, draft: str, request: CommitRequest, inputs: Sequence[InputFile], policy: Policy
    ) -> None:
        """Take the turn, check the destination again, and replace it."""

    @abstractmethod
    def _close_draft(self, draft: str) -> None:
        """Complete or undo what the draft has begun, and give up its turn."""

    @abstractmethod
    def _drafts(self) -> list[str]: ...

    @abstractmethod
    def _stop_drafts(self) -> None: ...

    @abstractmethod
    def _accepts_drafts(self) -> bool: ...

    @abstractmethod
    def _remove_staging(self) -> None: ...

    def _unwritable(self, error: OSError) -> InvalidRequest:
        return InvalidRequest(
            f"cannot write the output {self._place} ({reason(error)}). Choose another with -o"
        )

    def _exists(self) -> InvalidRequest:
        return InvalidRequest(
            f"{self._place} already exists. Choose another output, or add --overwrite"
        )

    def _is_an_input(self, file: InputFile) -> InvalidRequest:
        return InvalidRequest(
            f"the output {self._place} would replace the input {file.source}. "
            "Choose an output outside the inputs"
        )

    def _lost_its_turn(self) -> InvalidRequest:
        return InvalidRequest(
            f"it stood still, and another publisher of {self._place} took its turn"
        )

    def _holds_a_foreign_file(self, name: str) -> InvalidRequest:
        if any(part.startswith(STAGING_PREFIX) for part in name.split("/")):
            return InvalidRequest(
                f"{self._place} holds {name}, of a job that is writing inside it, so it "
                "is not replaced. Wait for that job, or delete this if it was killed"
            )
        return InvalidRequest(
            f"{self._place} holds {name}, which no job wrote as part of this output, "
            "so it is not replaced. Move that away, or choose another output"
        )


def _manifest_in(folder: str) -> Manifest | None:
    with suppress(UnusableManifest):
        return read_manifest(f"{folder}/{MANIFEST}")
    return None
