"""What a finished job gives back."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.job.formats import FILES

if TYPE_CHECKING:  # These are slow to import, and a `local` cluster is started first.
    from cartwheel.client.outputs.result import Result
    from cartwheel.model.reporting.report import Report, Status


class Summary:
    """How a job ended. `counters` are the plugin's own, and `stats` are the engine's figures.

    It is also an input for the next job. Of several outputs, `summary["name"]` stands for one.
    """

    def __init__(
        self, report: Report, skipped: tuple[str, ...], results: dict[str, Result]
    ) -> None:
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
        self.limit: int | None = report.limit
        self.skipped: tuple[str, ...] = skipped
        self._results = results

    def results(self, output: str = "") -> Iterator[tuple[Any, Any]]:
        """Return the job's `(key, value)` pairs, in order. Each call starts from the first pair.

        For a flow with several outputs, name one. The format `files` gives names and bytes.
        """
        from cartwheel.client.outputs.result import KeptPairs

        result = self._result(output, "results({})")
        if not isinstance(result, KeptPairs) and result.format != FILES.name:
            raise CartwheelError(
                f"the results were written to {self.output}. "
                "Submit without `output` to get them from results()"
            )
        return result.pairs()

    def to_arrow(self, name: str | None = None) -> Any:
        """Return the result as a `pyarrow.Table`, with its columns' names and types.

        It is read from the job's output, if that had one. Of several outputs, name one.
        """
        from cartwheel.client.tables.arrow import arrow_table

        return arrow_table(self._result(name, "to_arrow({})"))

    def to_pandas(self, name: str | None = None) -> Any:
        """Return the table of `to_arrow` as a `pandas.DataFrame`."""
        from cartwheel.client.tables.arrow import data_frame

        return data_frame(self._result(name, "to_pandas({})"))

    def __getitem__(self, name: str) -> Summary:
        """Return the summary of one of the job's named outputs."""
        result = self._result(name, "summary[{}]")
        one = copy.copy(self)
        one.outputs = [output for output in self.outputs if output["name"] == result.stats.name]
        one.output = getattr(result, "shown", None)
        one._results = {result.stats.name: result}
        return one

    # Python would otherwise iterate by asking for summary[0].
    __iter__ = None

    def _as_input(self) -> Result:
        return self._result(None, "summary[{}]")

    def _result(self, name: str | None, usage: str) -> Result:
        """Return the named output, or the only one. `usage` shows where the caller takes a name."""
        job = f"job {self.job_id}" if self.job_id else "the job"
        if self.status != "succeeded":
            remedy = f". Get them from Client().wait({self.job_id!r})"
            raise InvalidRequest(
                f"{job} has no results: its status is {self.status}"
                + (remedy if self.status == "running" else "")
            )
        if not self._results:
            raise InvalidRequest(
                f"the results of {job} were written to {self.output or 'stdout or another client'}"
                ", and this summary cannot read them. Submit without `output`, or with a path"
            )
        if name in self._results or (not name and len(self._results) == 1):
            return self._results[name or next(iter(self._results))]
        if "" in self._results:
            raise InvalidRequest(f"{job} has no such output: it has only one, with no name")
        choices = ", ".join(usage.format(repr(known)) for known in self._results)
        problem = "no such output" if name else "several outputs"
        raise InvalidRequest(f"{job} has {problem}. Name one: {choices}")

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
