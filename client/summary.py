"""What a finished job gives back."""

from collections.abc import Iterator
from typing import Any

from cartwheel.client.outputs.spool import Spool
from cartwheel.model.errors import CartwheelError
from cartwheel.model.reporting.report import Report, Status


class Summary:
    """How a job ended. `counters` are the plugin's own, and `stats` are the engine's figures."""

    def __init__(self, report: Report, skipped: tuple[str, ...], spool: Spool | None) -> None:
        as_json = report.as_json()
        self.job_id: str | None = report.job_id
        self.name: str = report.name
        self.status: Status = report.status
        self.duration: float = report.duration
        self.output: str | None = report.output
        self.counters: dict[str, int | float] = report.counters
        self.error: str | None = report.error
        self.warnings: tuple[str, ...] = report.warnings
        self.outputs: list[dict[str, Any]] = list(as_json["outputs"])
        self.python: str | None = report.python
        self.packages: dict[str, str] = report.packages
        self.log: str | None = report.log
        self.stats: dict[str, Any] = as_json["stats"]
        self.rejected: int = report.rejected
        self.rejects: str | None = report.rejects
        self.empty_rows: int = report.empty_rows
        self.skipped: tuple[str, ...] = skipped
        self._spool = spool

    def results(self, output: str = "") -> Iterator[tuple[Any, Any]]:
        """Return the job's `(key, value)` pairs, in order. Each call starts from the first pair.

        For a flow with several outputs, name one.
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
