"""What a finished job gives back."""

import mmap
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from cartwheel.engine.runs import read_pair_blocks
from cartwheel.model.failures import CartwheelError
from cartwheel.model.report import Report, Status


class Spool:
    """Rows that were streamed back, in a file with no name: it goes when this object does."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - closed by the finalizer
        weakref.finalize(self, self._file.close)
        self.starts: dict[str, int] = {}

    def clear(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self.starts.clear()

    def begin(self, output: str) -> None:
        self.starts[output] = self._file.tell()

    def write(self, rows: bytes) -> None:
        try:
            self._file.write(rows)
            self._file.flush()
        except OSError as error:
            raise CartwheelError(
                f"cannot keep the results in CARTWHEEL_HOME ({error.strerror}). Name an output"
            ) from None

    def print(self) -> None:
        self._file.seek(0)
        try:
            sys.stdout.flush()
            if hasattr(sys.stdout, "buffer"):
                shutil.copyfileobj(self._file, sys.stdout.buffer)
            else:  # as in a notebook
                sys.stdout.writelines(row.decode() for row in self._file)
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
        bounds = [*self.starts.values(), size := self._file.tell()]
        place = list(self.starts).index(output)
        if size:
            # A mapping has a position of its own, so several readers do not disturb each other.
            with mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ) as view:
                for pairs in read_pair_blocks(cast(IO[bytes], view), *bounds[place : place + 2]):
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
