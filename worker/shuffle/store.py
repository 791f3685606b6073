"""The runs and parts on a worker's disk, by job. They outlive its master, and the worker itself."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from cartwheel.common.storage.local_files import private_folder, time_on_disk
from cartwheel.model.execution.task_protocol import Slice
from cartwheel.model.execution.tasks import RunRef, Shuffle
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.limits import LIMITS, GiB

# Marks the folder of a job that has failed, and may be resumed
_SET_ASIDE = ".set-aside"
LEAST_FREE_BYTES = 2 * GiB


class ShuffleStore:
    """Keeps each attempt's output in its job's folder. Several workers may share one store."""

    def __init__(self, folder: Path) -> None:
        self._folder = private_folder(folder)

    def path_of(self, job: str, attempt: str) -> Path:
        return self._folder.joinpath(_checked(job), _checked(attempt))

    def find(self, job: str, attempt: str) -> Path:
        """Return where to read an output, which may be missing."""
        return self.path_of(job, attempt)

    def make_folder(self, job: str) -> None:
        with suppress(FileExistsError):
            os.mkdir(os.path.join(self._folder, _checked(job)))

    def jobs(self) -> tuple[str, ...]:
        return tuple(os.listdir(private_folder(self._folder)))

    def slices_of(self, job: str, shuffle: Shuffle) -> dict[RunRef, Slice]:
        """Return a slice for each of the shuffle's runs that is here."""
        here = self._outputs_of(job)
        names = ((run, str(run.attempt)) for run in shuffle.runs)
        # The paths are cheaper than by `path_of`, and were listed just now.
        return {
            run: Slice(run, f"{here[name]}/{name}", is_whole_run=True)
            for run, name in names
            if name in here
        }

    def disk_usage(self) -> tuple[int, int, int]:
        """Return the disk's size, and its used and free bytes."""
        return shutil.disk_usage(private_folder(self._folder))

    def reclaim(self, job: str) -> tuple[str, ...]:
        """Undo `set_aside`, and return the names of the job's outputs."""
        (self._folder / _checked(job) / _SET_ASIDE).unlink(missing_ok=True)
        return tuple(self._outputs_of(job))

    def set_aside(self, job: str) -> None:
        """Keep a failed job's outputs for a resume, unless the disk fills up."""
        folder = self._folder / _checked(job)
        with suppress(OSError):
            if os.listdir(folder):
                (folder / _SET_ASIDE).touch()
            else:
                folder.rmdir()

    def spare(self, part: Path) -> None:
        """Take in that the part is staged. This copy now serves only a resume."""
        disk = shutil.disk_usage(part)
        if part.stat().st_nlink == 1 and disk.free < disk.total // 4:
            self._give_up(part)

    def delete(self, job: str, attempts: Sequence[str] = ()) -> None:
        """Delete these outputs or, with none named, all of the job's."""
        for attempt in attempts:
            self.path_of(job, attempt).unlink(missing_ok=True)
        if not attempts:
            shutil.rmtree(self._folder / _checked(job), ignore_errors=True)

    def expire(self, under_way: Collection[str]) -> None:
        """Delete the outputs of jobs that are too old to be resumed."""
        too_old = time_on_disk(private_folder(self._folder)) - LIMITS.resumable_s
        for job in self.jobs():
            with suppress(OSError):
                if job in under_way:
                    os.utime(self._folder / job)
                elif re.fullmatch(JOB_ID, job) and (self._folder / job).stat().st_mtime < too_old:
                    shutil.rmtree(self._folder / job)
        self.make_room()

    def make_room(self) -> None:
        """Delete what was set aside while the disk is nearly full, since running jobs need it."""
        for mark in sorted(self._folder.glob(f"*/{_SET_ASIDE}")):
            if self.disk_usage()[2] < LEAST_FREE_BYTES:
                shutil.rmtree(mark.parent, ignore_errors=True)

    def _give_up(self, part: Path) -> None:
        part.unlink()

    def _outputs_of(self, job: str) -> dict[str, str]:
        return files_in(os.path.join(self._folder, _checked(job)))


def files_in(folder: str) -> dict[str, str]:
    """Map the name of each file to its folder, which may be missing."""
    with suppress(FileNotFoundError):
        return dict.fromkeys(os.listdir(folder), folder)
    return {}


def _checked(name: str) -> str:
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"{name!r} is not the name of a job or an attempt")
    return name
