"""What a finished job gives back."""

import os
import shutil
import sys
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import scratch_folder
from cartwheel.engine.shuffle.run_file import read_pair_blocks
from cartwheel.model.errors import CartwheelError
from cartwheel.model.reporting.report import Report, Status


class _SpoolFolder:
    """A process's spools share one, so that however many are kept, they hold one descriptor."""

    def __init__(self, parent: Path) -> None:
        stack = ExitStack()
        self.path = stack.enter_context(scratch_folder(parent))
        weakref.finalize(self, stack.close)


_folders: "weakref.WeakValueDictionary[tuple[Path, int], _SpoolFolder]" = (
    weakref.WeakValueDictionary()
)


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child, whose parent still needs it
        path.unlink(missing_ok=True)


class Spool:
    """Rows that were streamed back, in a file that goes when this object does."""

    def __init__(self) -> None:
        self.starts: dict[str, int] = {}
        self._size = 0

    @cached_property
    def _path(self) -> Path:
        key = parent, owner = own_folder(None, "client") / "results", os.getpid()
        self._folder = _folders[key] = _folders.get(key) or _SpoolFolder(parent)
        path = self._folder.path / os.urandom(8).hex()
        weakref.finalize(self, _remove, path, owner)
        return path

    def clear(self) -> None:
        self.starts.clear()
        self._size = 0
        self.write(b"")

    def begin(self, output: str) -> None:
        self.starts[output] = self._size

    def write(self, rows: bytes) -> None:
        try:
            with self._path.open("ab" if self._size else "wb") as file:
                self._size += file.write(rows)
        except OSError as error:
            raise CartwheelError(
                f"cannot keep the results in CARTWHEEL_HOME ({error.strerror}). Name an output"
            ) from None

    def print(self) -> None:
        try:
            sys.stdout.flush()
            with self._path.open("rb") as file:
                if hasattr(sys.stdout, "buffer"):
                    shutil.copyfileobj(file, sys.stdout.buffer)
                else:  # as in a notebook
                    sys.stdout.writelines(row.decode() for row in file)
            sys.stdout.flush()
        except OSError as error:
            # Python would try to flush the rest on exit, and print a traceback.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # a reader such as `head` has seen enough
                raise CartwheelError(
                    f"cannot write the rows to stdout ({error.strerror})"
                ) from None

    def pairs(self, output: str) -> Iterator[tuple[Any, Any]]:
        bounds = [*self.starts.values(), self._size]
        place = list(self.starts).index(output)
        with self._path.open("rb") as file:
            for pairs in read_pair_blocks(file, *bounds[place : place + 2]):
                yield from pairs


class Summary:
    """How a job ended. `counters` are the plugin's own, and `stats` are the engine's figures."""

    def __init__(self, report: Report, skipped: tuple[str, ...], spool: Spool | None) -> None:
        self.job_id: str | None = report.job_id
        self.name: str = report.name
        self.status: Status = report.status
        self.duration: float = report.duration
        self.output: str | None = report.output
        self.counters: dict[str, int | float] = report.counters
        self.error: str | None = report.error
        self.warnings: tuple[str, ...] = report.warnings
        self.outputs: list[dict[str, Any]] = list(report.as_json()["outputs"])
        self.python: str | None = report.python
        self.packages: dict[str, str] = report.packages
        self.log: str | None = report.log
        self.stats: dict[str, Any] = report.as_json()["stats"]
        self.rejected: int = report.rejected
        self.rejects: str | None = report.rejects
        self.empty_rows: int = report.empty_rows
        self.skipped: tuple[str, ...] = skipped
        self._spool = spool

    def results(self, output: str = "") -> Iterator[tuple[Any, Any]]:
        """The job's `(key, value)` pairs, in order; for a flow with several outputs, one's.

        It can be called again and again.
        """
        if self.status != "succeeded":
            raise CartwheelError(f"the job has no results: its status is {self.status}")
        if self._spool is None:
            raise CartwheelError(
                f"the results were written to {self.output or 'stdout or another client'}. "
                "Submit without `output` to get them from results()"
            )
        if output not in self._spool.starts:
            choices = ", ".join(
                f"results({name!r})" if name else "results()" for name in self._spool.starts
            )
            raise CartwheelError(f"the job has no such output. Call {choices}")
        return self._spool.pairs(output)

    def __repr__(self) -> str:
        return f"<Summary of job {self.job_id}: {self.status} in {self.duration:.2f} s>"


class JobFailed(CartwheelError):
    """The job gave no output. `summary` says how far it came."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(summary)
        self.summary = summary

    def __str__(self) -> str:
        return self.summary.error or self.summary.status


class JobRefused(JobFailed):
    """The job could not start as it was submitted."""
