"""On a disk, one rename makes the new output appear.

A draft is a folder that has:

    gate/new    the new output, until it is committed or the draft is closed
    gate/old    the old output, moved aside
    gate/turn   the folder with its ticket, until that takes the turn
    unused      the new output, if the draft was closed first
    replaced    the old output, if it was not

If a table keeps some of its files, the rename that decides the commit is from `gate/new` to
`gate/merging`. Whoever closes the draft then moves its files into the table: see disk_merge.py.

The destination is renamed only to and from `gate`, which closing removes.
"""

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from cartwheel.common.commit.committer import ABORTED, DRAFT, FolderPlan, OutputCommitter
from cartwheel.common.commit.disk_files import link_or_copy, reader_of, sync_all, unpack
from cartwheel.common.commit.disk_merge import merge, note_merge
from cartwheel.common.commit.manifest import (
    MANIFEST,
    NOTHING,
    PART_OF_A_JOB,
    Contents,
    listed_among,
)
from cartwheel.common.commit.tables import is_hidden
from cartwheel.common.commit.turns import Ticket, turn_folder, wait_for_turn
from cartwheel.common.commit.unpacking import lay_out_files
from cartwheel.common.storage.local_files import sync, unless_gone
from cartwheel.common.storage.object_store import reason
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.execution.commit import CommitRequest, Part
from cartwheel.model.job.formats import FILES
from cartwheel.model.job.inputs import InputFile, is_clutter, is_url
from cartwheel.model.job.outputs import STAGING_PREFIX, Destination
from cartwheel.model.limits import LIMITS, MiB, Policy

_GATE = "gate"
_NEW = "gate/new"
_OLD = "gate/old"
_OFFER = "gate/turn"
_MERGING = "gate/merging"
_MERGE_NOTE = "merge.json"
_MERGED = "merged"
_UNUSED = "unused"
_REPLACED = "replaced"
_ENDING = "-ending"
# What NFS makes of a file that is deleted while it is open
_DELETED = re.compile(r"\.nfs[0-9a-f]{8,}")
_NOT_EMPTY = (errno.ENOTEMPTY, errno.EEXIST)
_SLOWEST_LISTING_PATHS_PER_S = 10_000


class DiskStaging:
    def __init__(self, place: str) -> None:
        self.folder = Path(place)

    def make(self) -> None:
        self.folder.mkdir(exist_ok=True)
        (self.folder / ABORTED).unlink(missing_ok=True)  # for a resume

    def is_reachable(self) -> bool:
        """Whether this user can write to it and owns it, as they must own the output."""
        with suppress(OSError):
            return self.folder.stat().st_uid == os.geteuid() and os.access(self.folder, os.W_OK)
        return False

    def add(self, file: Path) -> None:
        link_or_copy(file, self.folder / file.name)
        sync(self.folder / file.name)

    def sizes(self) -> dict[str, int]:
        found = {}
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                found[path.name] = path.stat().st_size
        return found

    @contextmanager
    def receiving(self, name: str) -> Iterator[BinaryIO]:
        temporary = self.folder / f"{name}-{os.urandom(4).hex()}"
        with temporary.open("xb") as file:
            yield file
        sync(temporary)
        temporary.replace(self.folder / name)


class DiskCommitter(OutputCommitter):
    staging: DiskStaging

    def __init__(self, job: str, destination: Destination, suffix: str) -> None:
        super().__init__(job, destination, suffix)
        self._path = Path(destination.path)
        self.staging = DiskStaging(destination.staging)
        self._turn = self._path.parent / turn_folder(self._path.name)

    def missing(self, request: CommitRequest) -> list[Part]:
        missing = super().missing(request)
        # The first part may have grown into the whole file, in an earlier try.
        first = next(request.parts())
        is_joined = self.staging.sizes().get(first.name, 0) > first.size
        return missing[1:] if is_joined and not self._destination.is_folder else missing

    def is_committed(self) -> bool:
        return any(self._has_committed(self.staging.folder / draft) for draft in self._drafts())

    def _has_committed(self, draft: Path) -> bool:
        for new in (draft / _NEW, draft / _MERGING, draft / _UNUSED):
            with suppress(FileNotFoundError):
                return self._is_linked(new.lstat())
        return draft.exists()

    def _is_linked(self, new: os.stat_result) -> bool:
        """Whether the destination is this file, as it is after a commit by a link."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.path.samestat(new, self._path.lstat())
        return False

    def _drafts(self) -> list[str]:
        with unless_gone():
            if self.staging.is_reachable():
                return [name for name in os.listdir(self.staging.folder) if name.startswith(DRAFT)]
        return []

    def _stop_drafts(self) -> None:
        with suppress(OSError):  # a disk that has no room for this has none for a draft
            if self.staging.is_reachable():
                (self.staging.folder / ABORTED).touch()

    def _accepts_drafts(self) -> bool:
        return not (self.staging.folder / ABORTED).exists()

    def _remove_staging(self) -> None:
        # Renamed first, so that a late attempt or committer has nowhere to write.
        ending = self.staging.folder.with_name(f"{self.staging.folder.name}{_ENDING}")
        _remove_if_ours(ending)  # left by a cleanup that was killed
        if self.staging.is_reachable():
            # Where version 0.1.0 kept the old output while it committed
            for old in self.staging.folder.glob("publisher-*/old"):
                if old.with_name("new").exists():
                    self._put_back(old)
            self.staging.folder.rename(ending)
        # Other jobs' too: on NFS, one stays if a reader had a file of the old output open.
        with suppress(OSError):
            for folder in ending.parent.glob(f"{STAGING_PREFIX}*{_ENDING}"):
                _remove_if_ours(folder)
        _remove_if_ours(ending)

    def _make_draft(self, draft: str, request: CommitRequest) -> None:
        unfinished = self.staging.folder / f"unfinished-{draft}"
        unfinished.mkdir()
        (unfinished / _GATE).mkdir()
        if self._suffix == FILES.name:
            files, manifests = lay_out_files(request, self._job, reader_of(self.staging.folder))
            unpack(files, manifests, self.staging.folder, unfinished / _NEW)
        elif self._destination.is_folder:
            plan = self._plan_folder(request)
            unpack(plan.parts, plan.manifests, self.staging.folder, unfinished / _NEW)
        else:
            self._join(list(request.parts()), unfinished / _NEW)
        sync(unfinished / _GATE)  # without `new`, the draft would pass for committed
        unfinished.rename(self.staging.folder / draft)

    def _put_in_place(
        self, draft: str, request: CommitRequest, inputs: Sequence[InputFile], policy: Policy
    ) -> None:
        new, old = (self.staging.folder / draft / name for name in (_NEW, _OLD))
        # Missing parents are made only now, so that a failed job leaves none behind.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            wait_for_turn(lambda: self._take_turn(draft), self._tickets, self._evict, policy)
            if (existing := self._check_replacing(request, inputs)) is None:
                self._create(new)
            elif existing.has_hidden or self._kept_parts(request, existing):
                self._refuse_strays(existing)
                plan = self._plan_folder(request, existing)
                self._decide_to_merge(self.staging.folder / draft, plan, existing)
            else:
                shutil.copymode(self._path, new)  # a private output stays private
                if self._destination.is_folder:
                    self._path.rename(old)
                    # Checked again, since only now can nothing more be added to it
                    self._check_keeps_outputs(moved := self._contents_of(old), request)
                    self._refuse_strays(moved)
                new.replace(self._path)
        except FileNotFoundError:
            if not new.exists():
                raise self._lost_its_turn() from None
            raise
        sync(self._path.parent)

    def _decide_to_merge(self, draft: Path, plan: FolderPlan, existing: Contents) -> None:
        for name, data in plan.manifests.items():
            (draft / _NEW / name).write_bytes(data)
        sync_all(draft / _NEW, list(plan.manifests))
        # What could not be moved must be found now, while nothing has changed.
        for folder in {"", *map(os.path.dirname, plan.parts)}:
            if (self._path / folder).exists() and not os.access(self._path / folder, os.W_OK):
                raise PermissionError(errno.EACCES, "Permission denied", str(self._path / folder))
        if self._path.stat().st_dev != draft.stat().st_dev:
            raise InvalidRequest(f"{self._place} is a mount point. Name a folder inside it")
        note_merge(draft / _MERGE_NOTE, plan.parts, plan.manifests, plan.replaced_among(existing))
        (draft / _NEW).rename(draft / _MERGING)
        sync_all(draft, [_GATE])

    def _finish_merging(self, draft: Path) -> None:
        if not (draft / _MERGING).exists():
            return
        try:
            merge(draft / _MERGE_NOTE, draft / _MERGING, self._path)
            (draft / _MERGING).rename(draft / _MERGED)
        except OSError as error:
            if (draft / _MERGING).exists():  # or else another has finished
                raise OSError(
                    f"not all the partitions of job {self._job} could be put in {self._place} "
                    f"({reason(error)}). Resume that job to complete them"
                ) from None

    def _take_turn(self, draft: str) -> Ticket | None:
        """Try for the turn. A folder can be renamed onto another only if that is empty."""
        ticket = Ticket.new(self._job, draft, self._paths_found // _SLOWEST_LISTING_PATHS_PER_S)
        offer = self.staging.folder / draft / _OFFER
        offer.mkdir()
        (offer / str(ticket)).touch()
        try:
            offer.rename(self._turn)
        except OSError as error:
            shutil.rmtree(offer)
            if error.errno in _NOT_EMPTY:
                return None
            raise
        return ticket

    def _tickets(self) -> list[Ticket]:
        with unless_gone(), suppress(NotADirectoryError):
            return [Ticket.named(name) for name in os.listdir(self._turn) if not is_clutter(name)]
        return []

    def _evict(self, ticket: Ticket) -> None:
        for folder in self._path.parents:
            draft = folder / f"{STAGING_PREFIX}{ticket.job}" / ticket.draft
            if draft.exists():
                theirs = replace(self._destination, staging=str(draft.parent))
                DiskCommitter(ticket.job, theirs, self._suffix)._close_gate(draft)
        (self._turn / str(ticket)).unlink(missing_ok=True)

    def _close_draft(self, draft: str) -> None:
        self._close_gate(self.staging.folder / draft)
        for ticket in self._tickets():
            if (ticket.job, ticket.draft) == (self._job, draft):
                (self._turn / str(ticket)).unlink(missing_ok=True)
        with suppress(OSError):  # unless another has taken it
            self._turn.rmdir()

    def _close_gate(self, draft: Path) -> None:
        with suppress(FileNotFoundError):
            (draft / _NEW).rename(draft / _UNUSED)
        with suppress(FileNotFoundError):
            if self._is_linked((draft / _UNUSED).lstat()):
                (draft / _UNUSED).unlink()
        self._finish_merging(draft)
        # Until the gate has gone, its committer may still move the old output in, or take the turn.
        for tries_left in reversed(range(LIMITS.storage_tries)):
            if not (draft / _GATE).exists():
                return
            with suppress(FileNotFoundError):
                if (draft / _UNUSED).exists():
                    self._put_back(draft / _OLD)
                else:
                    (draft / _OLD).rename(draft / _REPLACED)
            with suppress(FileNotFoundError):
                (draft / _OFFER).rename(draft / f"turn-{os.urandom(4).hex()}")
            try:
                (draft / _GATE).rmdir()
            except OSError as error:
                if not tries_left or error.errno not in (*_NOT_EMPTY, errno.ENOENT):
                    raise

    def _put_back(self, old: Path) -> None:
        try:
            old.rename(self._path)
        except OSError as error:
            if error.errno not in (*_NOT_EMPTY, errno.ENOTDIR):
                raise
            # Another program has made something there meanwhile, and neither may be lost.
            old.rename(f"{self._path}.replaced-by-{self._job}")

    def _join(self, parts: Sequence[Part], new: Path) -> None:
        """Append the other parts to the first. It writes by offset, so a repeat does no harm."""
        link_or_copy(self.staging.folder / parts[0].name, new)
        with new.open("r+b") as whole:
            whole.seek(parts[0].size)
            for part in parts[1:]:
                with (self.staging.folder / part.name).open("rb") as file:
                    shutil.copyfileobj(file, whole, MiB)
            whole.truncate()
        sync(new)

    def _create(self, new: Path) -> None:
        """Create the destination. A link, unlike a rename, fails if a file has just appeared."""
        try:
            os.link(new, self._path)
        except FileExistsError:
            raise self._exists() from None
        except OSError:  # a folder, which renames only onto nothing; or a disk without links
            new.rename(self._path)

    def _existing(self, inputs: Sequence[InputFile]) -> Contents | None:
        # A rival that replaces the folder meanwhile would make this see some of each.
        while seen := self._identity():
            try:
                return self._replaceable(inputs)
            except (InvalidRequest, OSError):
                if self._identity() == seen:
                    raise
        return None

    def _identity(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            status = self._path.lstat()
            return status.st_ino, status.st_ctime_ns
        return None

    def _replaceable(self, inputs: Sequence[InputFile]) -> Contents:
        self._refuse_replacing_inputs(inputs)
        is_table = self._destination.partition_by and self._path.is_dir()
        if is_table and all(map(is_clutter, os.listdir(self._path))):
            return NOTHING
        if self._destination.is_folder:
            self._check_may_overwrite(is_same_kind=self._path.is_dir())
            return self._contents_of(self._path, may_have_hidden=self._is_a_table())
        self._check_may_overwrite(is_same_kind=self._path.is_file())
        return NOTHING

    def _contents_of(self, folder: Path, *, may_have_hidden: bool = False) -> Contents:
        """Return what a folder holds. Raises InvalidRequest unless jobs wrote all of them."""
        names: set[str] = set()
        has_hidden = False
        pending = [""]
        while pending:
            inner = pending.pop()
            with os.scandir(folder / inner) as entries:
                for entry in entries:
                    name = inner + entry.name
                    if _DELETED.fullmatch(entry.name):
                        continue
                    if may_have_hidden and is_hidden(name):
                        has_hidden = True
                        continue
                    if is_clutter(entry.name) and entry.is_file():
                        continue
                    if entry.is_symlink() or entry.name.startswith(STAGING_PREFIX):
                        raise self._holds_a_foreign_file(name)
                    if entry.is_dir():
                        name += "/"
                        pending.append(name)
                    names.add(name)
            # Checked early, so as not to walk through all of somebody's home
            if names and MANIFEST not in names:
                raise self._holds_a_foreign_file(min(names).rstrip("/"))
        listed = listed_among(str(folder), names)
        foreign = names.difference(listed.paths)
        if listed.has_table:  # A rival may be merging, and a deleted partition may leave a folder.
            foreign = {n for n in foreign if not (n.endswith("/") or PART_OF_A_JOB.fullmatch(n))}
        if foreign:
            raise self._holds_a_foreign_file(min(foreign).rstrip("/"))
        return listed.among(names)._replace(has_hidden=has_hidden)

    def _refuse_strays(self, existing: Contents) -> None:
        """With the turn taken, a part that no manifest lists is not a rival's."""
        listed = {inner + n for inner, one in existing.manifests.items() for n in one.parts}
        if strays := list(filter(PART_OF_A_JOB.fullmatch, existing.paths.keys() - listed)):
            raise self._holds_a_foreign_file(min(strays))

    def _refuse_replacing_inputs(self, inputs: Sequence[InputFile]) -> None:
        # By inode, so that no other spelling of the path gets past.
        target = self._path.stat()
        is_folder = stat.S_ISDIR(target.st_mode)  # then no file itself need be looked at
        checked: set[str] = set()
        for file in inputs:
            path = file.path.rpartition("/")[0] if is_folder else file.path
            while path not in checked and not is_url(path):
                checked.add(path)
                with suppress(OSError):
                    if os.path.samestat(os.stat(path), target):
                        raise self._is_an_input(file)
                path = os.path.dirname(path)


def _remove_if_ours(folder: Path) -> None:
    with suppress(OSError):
        if DiskStaging(str(folder)).is_reachable():
            shutil.rmtree(folder, ignore_errors=True)  # NFS keeps a file that is still open
