"""The store is where masters keep their state. It has these files:

epochs/N                   claimed by each master of a cluster
active/JOB or local/JOB    while the job is under way
journals/JOB/              until it succeeds, or for a day after it has failed
uploads/JOB                for as long as its journal
closures/JOB/              likewise
runs/JOB/                  likewise, on Slurm, where the day is 30: the runs that were handed over
faults/JOB                 a byte for each master that broke down while it ran
reports/JOB.json
resumes/JOB                a byte for each report of a resume, so that a list need not read all
histories/JOB.json         its attempts and events, and how it was submitted
rejects/JOB.jsonl
logs/JOB.log               the newest, up to a total size
wheels/                    a capped cache, which also has the pieces of side files
plugins/NAME/VERSION.json  with their published-wheels/
withdrawn/NAME/            the records of versions that have been unpublished
masters.lock               which each master holds, shared
"""

import calendar
import json
import re
import shutil
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from cartwheel.common.home import own_folder
from cartwheel.common.storage.backends import DiskStorage, RemoteStorage, Storage
from cartwheel.common.storage.local_files import is_locked, locked
from cartwheel.common.wheels.cache import WheelCache
from cartwheel.model import wire
from cartwheel.model.errors import InvalidRequest, NoSuchJob
from cartwheel.model.execution.results import Reject, rejects_file
from cartwheel.model.job.environment import Wheel
from cartwheel.model.job.inputs import is_url
from cartwheel.model.job.request import JOB_ID, JobRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.history import JobHistory, decode_record, from_a_later_version
from cartwheel.model.reporting.report import Report

_SUFFIXES = {"reports": ".json", "histories": ".json", "rejects": ".jsonl", "logs": ".log"}
_COPIED_BYTES = 8 * LIMITS.block_bytes


def name_in(folder: str, job: str) -> str:
    if not re.fullmatch(JOB_ID, job):
        raise NoSuchJob(f"{job!r} is not a job's id. `cartwheel jobs` lists them")
    return f"{folder}/{job}{_SUFFIXES.get(folder, '')}"


def time_of(job: str) -> float:
    return calendar.timegm(time.strptime(job[:15], "%Y%m%d-%H%M%S"))


class Store:
    """Several `local` clusters and a master may share one."""

    def __init__(self, place: str | None = None) -> None:
        self.files: Storage
        if place and is_url(place):
            self.files = RemoteStorage(f"{place.rstrip('/')}/cartwheel/store")
            folder = own_folder(None, "store")
        else:
            # Only the leading master uses a `--store`, and Consul sees to it that there is one.
            parent = Path(place).expanduser() if place else None
            folder = own_folder(parent, "store", needs_locks=not place)
            self.files = DiskStorage(folder)
        # With a store at a URL, this has only the cache of wheels.
        self.folder = folder
        self.wheels = WheelCache(folder / "wheels")
        self.is_remote = is_url(self.files.location)
        # A store at a URL has its own copy of each wheel. This says when each was last needed.
        self._wheels_used: dict[str, float] = {}
        self._pruning = threading.Lock()

    def in_use(self) -> AbstractContextManager[None]:
        """Let `cartwheel clean` see that jobs may be on their way into the store."""
        return locked(self.folder / "masters.lock", shared=True)

    def has_masters(self) -> bool:
        return is_locked(self.folder / "masters.lock", even_shared=True)

    @contextmanager
    def pruning(self, digest: str) -> Iterator[float]:
        """Yield when a wheel at the URL was last needed, and keep jobs from taking it meanwhile."""
        with self._pruning:
            yield self._wheels_used.setdefault(digest, time.time())

    def place_of(self, folder: str, job: str) -> str:
        return f"{self.files.location}/{name_in(folder, job)}"

    def upload_block(self, request: JobRequest, number: int) -> bytes:
        start = number * LIMITS.block_bytes
        end = min(start + LIMITS.block_bytes, request.upload_bytes)
        data = self.files.read(name_in("uploads", request.id), start, end)
        if len(data) < end - start:
            raise OSError("the store's copy of the job's inputs is cut short")
        return data

    def keep_wheels(self, wheels: Collection[Wheel]) -> None:
        """Keep the wheels both in the cache and in the store, if either has them."""
        self.wheels.keep(wheels)
        for wheel in wheels if self.is_remote else ():
            with self._pruning:
                self._wheels_used[wheel.digest] = time.time()
            self.mirror(wheel, "wheels")

    def mirror(self, wheel: Wheel, folder: str) -> None:
        """Copy a wheel between the cache and that folder of the store, if one of them lacks it."""
        size = self.files.sizes(f"{folder}/{wheel.digest}").get(wheel.filename)
        name = f"{folder}/{wheel.digest}/{wheel.filename}"
        is_cached = self.wheels.has_intact(wheel)
        if size is None and is_cached:
            with self.wheels.path(wheel).open("rb") as source, self.files.writing(name) as target:
                shutil.copyfileobj(source, target)
        elif size is not None and not is_cached:
            with self.wheels.drafts() as drafts:
                with (drafts / wheel.filename).open("wb") as draft:
                    for at in range(0, size, _COPIED_BYTES):
                        draft.write(self.files.read(name, at, min(at + _COPIED_BYTES, size)))
                self.wheels.add(drafts / wheel.filename)

    def save_rejects(self, job: str, rejects: Iterable[Reject]) -> None:
        self.files.write(name_in("rejects", job), rejects_file(rejects))

    def save(self, report: Report, history: JobHistory) -> None:
        job = report.job_id or ""
        self.files.write(name_in("histories", job), wire.encode(history))
        text = json.dumps(report.as_json(), indent=1) + "\n"
        self.files.write(name_in("reports", job), text.encode())

    def report_of(self, job: str) -> Report | None:
        place = self.place_of("reports", job)
        try:
            stored = json.loads(self.files.read(name_in("reports", job)))
            version = stored["version"]
            with suppress(TypeError):
                return Report.from_json(stored)
        except FileNotFoundError:
            return None
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InvalidRequest(f"{place} is damaged") from None
        raise from_a_later_version(place, version, "other fields")

    def history_of(self, job: str) -> JobHistory:
        data = self.files.read(name_in("histories", job))
        return decode_record(data, JobHistory, f"the history of job {job}")

    def forget_work(self, job: str) -> None:
        for folder in ("uploads", "closures", "runs", "journals"):
            self.files.remove(name_in(folder, job))

    def note_slurm_cluster(self, job: str, cluster: str) -> None:
        """This also makes the folder for the runs that the job's workers hand over."""
        self.files.write(f"{name_in('runs', job)}/cluster", cluster.encode())

    def slurm_cluster_of(self, job: str) -> str:
        """Return the `--cluster` that the job last ran with, if that was on Slurm."""
        with suppress(FileNotFoundError):
            if not self.is_remote:
                return self.files.read(f"{name_in('runs', job)}/cluster").decode()
        return ""

    def resumable_s(self, job: str) -> float:
        """Return how long the job can be resumed. On Slurm, the next allocation may take weeks."""
        return LIMITS.resumable_on_slurm_s if self.slurm_cluster_of(job) else LIMITS.resumable_s

    def resumable_until(self, report: Report) -> float | None:
        """Return until when a job that has ended can be resumed, or None if it cannot be now."""
        job = report.job_id or ""
        if report.status == "succeeded" or not self.files.sizes(name_in("journals", job)):
            return None
        until = report.submitted + report.duration + self.resumable_s(job)
        return until if until > time.time() else None

    def jobs_under_way(self) -> set[str]:
        return {*self.files.sizes("active"), *self.files.sizes("local")}

    def is_marked_twice(self, job: str) -> bool:
        """Whether both a cluster's master and a `local` one have just marked the job."""
        return job in self.files.sizes("active") and job in self.files.sizes("local")

    def tidy(self, now: float) -> None:
        """Delete the work, logs and wheels that are too old to keep."""
        under_way = self.jobs_under_way()
        with_work = (self.files.sizes(folder) for folder in ("journals", "uploads", "runs"))
        for name in set[str]().union(*with_work) - under_way:
            job = name.partition(".")[0]  # a killed upload leaves a draft, with a suffix
            with suppress(InvalidRequest, ValueError):
                report = self.report_of(job)
                ended = report.submitted + report.duration if report else time_of(job)
                if now - ended > self.resumable_s(job):
                    self.files.remove(f"uploads/{name}")
                    self.forget_work(job)
        kept_bytes = 0
        for name, size in reversed(self.files.sizes("logs").items()):
            is_ours = re.fullmatch(rf"{JOB_ID}\.log", name)
            kept_bytes += size if is_ours else 0
            if is_ours and kept_bytes > LIMITS.all_logs_bytes:
                self.files.remove(f"logs/{name}")
        for digest in self.files.sizes("wheels") if self.is_remote else ():
            with self.pruning(digest) as used_at:
                if now - used_at > 2 * LIMITS.resumable_s:
                    self.files.remove(f"wheels/{digest}")
