"""What `cartwheel clean` frees of a store: past jobs, and the wheels that no job needs."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from cartwheel.common.storage import object_store
from cartwheel.common.storage.disk_cache import DIGEST
from cartwheel.common.storage.sweep import Sweep
from cartwheel.common.wheels.housekeeping import sweep_wheels
from cartwheel.master.persistence.journal import read_journal
from cartwheel.master.persistence.lease import Lease
from cartwheel.master.persistence.store import Store, name_in, time_of
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.journal import Submitted
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.disks import Kind, SweptJobs

# In the order of deleting: a job that is half deleted cannot be resumed, and is still listed.
_JOB_FOLDERS = (
    "journals",
    "uploads",
    "closures",
    "runs",
    "faults",
    "logs",
    "rejects",
    "resumes",
    "histories",
    "reports",
)
# An upload that was killed leaves a draft, with a suffix of its own.
_JOB_FILE = rf"{JOB_ID}(\.\w+)?"


@dataclass
class _Stored:
    """Some files of the store."""

    names: list[str] = field(default_factory=list)
    size: int = 0
    changed_at: float = 0

    def has(self, folder: str) -> bool:
        return any(name.startswith(f"{folder}/") for name in self.names)


@dataclass
class StoreSweep:
    """`abandoned` are jobs that still have a mark, though their master has died."""

    _sweep: Sweep
    _store: Store
    _lease: Lease
    _abandoned: Collection[str] = ()

    def run(self) -> None:
        sweep = self._sweep
        jobs = self._jobs()
        under_way = self._store.jobs_under_way().difference(self._abandoned)
        resumable: list[str] = []
        unresumable: list[str] = []
        for job, stored in sorted(jobs.items()):
            is_freed = job not in under_way and self._free(job, stored)
            kind: Kind = "jobs under way" if job in under_way else "past jobs"
            sweep.add(kind, stored.size, is_freed=is_freed)
            if stored.has("journals"):
                (unresumable if is_freed else resumable).append(job)
        busy_since = min(map(time_of, under_way & jobs.keys()), default=None)
        sweep.jobs |= SweptJobs(tuple(unresumable), busy_since)
        for folder in ("plugins", "published-wheels"):
            sizes = (stored.size for stored in self._listing(folder, ".+").values())
            sweep.add("published plugins", sum(sizes))
        self._sweep_wheels(resumable)

    def _jobs(self) -> dict[str, _Stored]:
        jobs: dict[str, _Stored] = defaultdict(_Stored)
        for folder in _JOB_FOLDERS:
            for name, stored in self._listing(folder, _JOB_FILE).items():
                job = jobs[name.partition(".")[0]]
                job.names.append(f"{folder}/{name}")
                job.size += stored.size
                job.changed_at = max(job.changed_at, stored.changed_at)
        return jobs

    def _free(self, job: str, stored: _Stored) -> bool:
        sweep = self._sweep
        if job in self._abandoned:  # Its next master ends it, and it is that old.
            return not sweep.deletes and sweep.is_old(sweep.now)
        # One with no report may be uploading its inputs, before it has a mark.
        at_least_s = 0 if stored.has("reports") else LIMITS.resumable_s
        if not sweep.is_old(stored.changed_at or time_of(job), at_least_s):
            return False
        if not sweep.deletes:
            return True
        with suppress(FileExistsError), self._barring_resumes(job, stored) as is_as_listed:
            for name in stored.names if is_as_listed else ():
                self._store.files.remove(name)
            return is_as_listed
        return False

    @contextmanager
    def _barring_resumes(self, job: str, stored: _Stored) -> Iterator[bool]:
        """Mark the job, as a resume would. Yield whether none has come since it was listed."""
        if not stored.has("journals"):
            yield True
            return
        self._lease.mark(job)
        try:
            journal = self._listing(name_in("journals", job), ".+").values()
            is_unchanged = all(file.changed_at <= stored.changed_at for file in journal)
            yield is_unchanged and not self._store.is_marked_twice(job)
        finally:
            self._lease.unmark(job)

    def _sweep_wheels(self, resumable: list[str]) -> None:
        sweep, store = self._sweep, self._store
        needed = set() if sweep.only_measures else self._wheels_of(resumable)
        sweep_wheels(sweep, store.folder / "wheels", store.has_masters, needed)
        for digest, stored in self._listing("wheels", DIGEST).items() if store.is_remote else ():
            with store.pruning(digest) as needed_at:
                used_at = max(needed_at, stored.changed_at)
                is_freed = digest not in needed and sweep.is_old(used_at, LIMITS.wheel_in_use_s)
                if is_freed and sweep.deletes:
                    store.files.remove(f"wheels/{digest}")
            sweep.add("wheels", stored.size, is_freed=is_freed)

    def _wheels_of(self, jobs: list[str]) -> set[str]:
        digests = set()
        for job in jobs:
            try:
                entries, _ = read_journal(self._store.files, name_in("journals", job))
            except (InvalidRequest, ValueError) as error:
                raise InvalidRequest(
                    f"its wheels stay, as it is not known which job {job} needs: {error}"
                ) from None
            for entry in entries:
                if isinstance(entry, Submitted):
                    digests |= {wheel.digest for wheel in entry.request.environment.all_wheels()}
        return digests

    def _listing(self, folder: str, pattern: str) -> dict[str, _Stored]:
        """Return the size and the last change of all that has such a name in the folder."""
        found: dict[str, _Stored] = defaultdict(_Stored)
        for name, size, changed_at in self._files_in(folder, pattern):
            found[name].size += size
            found[name].changed_at = max(found[name].changed_at, changed_at)
        return found

    def _files_in(self, folder: str, pattern: str) -> Iterator[tuple[str, int, float]]:
        if self._store.is_remote:
            objects = object_store.sizes_and_times_under(f"{self._store.files.location}/{folder}")
            for path, (size, changed_at) in objects.items():
                if re.fullmatch(pattern, name := path.partition("/")[0]):
                    yield name, size, changed_at
        else:
            for entry in self._sweep.named(self._store.folder / folder, pattern):
                yield entry.name, 0, 0  # A folder may be empty.
                for file in self._sweep.files_in(entry):
                    yield entry.name, file.st_size, file.st_mtime
