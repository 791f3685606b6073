"""Submits and controls jobs from Python.

The slow imports are made inside methods, so that a `local` cluster can be starting meanwhile.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from cartwheel.client.cluster import Cluster
from cartwheel.client.packaging.plugin_forms import AnyPlugin
from cartwheel.client.request.keywords import Inputs, ResumeKeywords, StrPath, SubmitKeywords
from cartwheel.client.summary import JobFailed, Summary
from cartwheel.clusters import choose_cluster
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import Policy
from cartwheel.model.reporting.job_line import JobLine

if TYPE_CHECKING:
    from cartwheel.client.job_runner import JobRunner


class Client:
    """Submits jobs to one cluster, from any number of threads.

    `cluster` is "local", "inline", "consul[+https]://HOST:PORT", "ray[:ADDRESS]" or "slurm[:ARGS]".
    By default it is CARTWHEEL_CLUSTER, else the cluster of `dev.sh up`, else "local". A `local`
    cluster stays warm until the client closes.
    """

    def __init__(self, cluster: str | Cluster | None = None, *, _policy: Policy = Policy()) -> None:
        self._policy = _policy
        self._name = None if isinstance(cluster, Cluster) else cluster
        self._cluster = cluster if isinstance(cluster, Cluster) else None
        self._choosing = threading.Lock()

    def submit(
        self, plugin: AnyPlugin, inputs: Inputs = (), **options: Unpack[SubmitKeywords]
    ) -> Summary:
        """Run the job and wait for it. Raises JobFailed unless it succeeds; Ctrl-C cancels it."""
        _check_keywords("submit", options, SubmitKeywords)
        self._warm_up()
        return self._runner(options).submit(plugin, inputs)

    def publish(
        self, plugin: AnyPlugin, *, name: str | None = None, version: str | None = None
    ) -> str:
        """Store the plugin as it is built now. Returns the NAME@VERSION to submit it by."""
        from cartwheel.client.registry import publish

        published = publish(plugin, name, version, self._chosen_cluster())
        return f"{published.name}@{published.version}"

    def unpublish(self, plugin: str) -> None:
        """Withdraw NAME@VERSION for good. Its jobs go on, and can still be resumed."""
        from cartwheel.client.registry import unpublish

        unpublish(plugin, self._chosen_cluster())

    def resume(
        self,
        job: str,
        plugin: AnyPlugin | None = None,
        *,
        results: bool = True,
        **options: Unpack[ResumeKeywords],
    ) -> Summary:
        """Go on with a failed or cancelled job, with its plugin as it is now, or with `plugin`.

        Without `results`, a job that has no output is refused.
        """
        _check_keywords("resume", options, ResumeKeywords)
        return self._runner(cast(SubmitKeywords, options)).resume(job, plugin, takes_pairs=results)

    def wait(
        self,
        job: str,
        *,
        timeout: float | None = None,
        report: StrPath | None = None,
        results: bool = True,
        quiet: bool = False,
    ) -> Summary:
        """Wait for the job. Raises JobFailed unless it succeeds; Ctrl-C leaves it running.

        After `timeout` seconds, it raises TimeoutError and leaves the job running too.
        With `results`, this takes the pairs of a job that has no output and has lost its client.
        """
        if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
            raise InvalidRequest(f"timeout must be a number of seconds, from 0 up, not {timeout!r}")
        runner = self._runner({"report": report, "quiet": quiet})
        return runner.wait(job, takes_pairs=results, timeout=timeout)

    def cancel(self, job: str, *, quiet: bool = False) -> Summary:
        """Cancel the job, and wait for it to end. One that is being committed still succeeds."""
        with self._chosen_cluster().master(job) as master:
            master.inspect(job)
            master.cancel(job, "it was cancelled")
        try:
            return self.wait(job, results=False, quiet=quiet)
        except JobFailed as ended:
            with self._chosen_cluster().master(job) as master:
                if master.inspect(job).report is None:
                    raise
            return ended.summary

    def jobs(self, search: str = "", *, limit: int = 20) -> list[JobLine]:
        """Return the jobs that are under way and then the past ones, newest first."""
        from cartwheel.client.outputs.report_file import bring_up_to_date, jobs_with_early_reports
        from cartwheel.model.reporting.queries import JobSearch

        with self._chosen_cluster().master() as master:
            lines = list(master.search(JobSearch(search, 0, limit)).lines)
            for job in {line.job_id for line in lines}.intersection(jobs_with_early_reports()):
                with suppress(InvalidRequest):
                    if report := master.inspect(job).report:
                        bring_up_to_date(report)
        return lines

    def logs(self, job: str, *, follow: bool = False) -> Iterator[str]:
        """Yield what the job's tasks have printed, in pieces. With `follow`, until it ends."""
        with self._chosen_cluster().master() as master:
            yield from master.stream_log(job, follow=follow)

    def close(self) -> None:
        with self._choosing:
            if self._cluster is not None:
                self._cluster.close()
            self._cluster = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _warm_up(self) -> None:
        """Start the cluster, and meanwhile import what a job needs."""
        with suppress(InvalidRequest):  # The runner will meet the error again, and report it.
            self._chosen_cluster().warm_up()
        import_module("cartwheel.client.job_runner")

    def _runner(self, keywords: SubmitKeywords) -> JobRunner:
        from cartwheel.client.job_runner import JobRunner

        return JobRunner(self._chosen_cluster, keywords)

    def _chosen_cluster(self) -> Cluster:
        with self._choosing:
            self._cluster = self._cluster or choose_cluster(self._name, self._policy)
            return self._cluster


def _check_keywords(function: str, given: Mapping[str, Any], known: type) -> None:
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")


def submit(
    plugin: AnyPlugin,
    inputs: Inputs = (),
    *,
    cluster: str | None = None,
    **options: Unpack[SubmitKeywords],
) -> Summary:
    """Run one job and wait for it. See `Client`."""
    with Client(cluster) as client:
        return client.submit(plugin, inputs, **options)
