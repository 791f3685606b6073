"""Submitting from Python."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from cartwheel.client.cluster import Cluster
from cartwheel.client.outputs.report_file import bring_up_to_date, jobs_with_early_reports
from cartwheel.client.packaging.builder import AnyPlugin
from cartwheel.client.registry import publish
from cartwheel.client.request.checks import Inputs, Options, ResumeOptions, StrPath
from cartwheel.client.summary import JobFailed, Summary
from cartwheel.clusters import choose_cluster
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import Policy
from cartwheel.model.reporting.queries import JobLine, JobSearch

if TYPE_CHECKING:
    from cartwheel.client.job_runner import JobRunner


class Client:
    """Submits jobs to one cluster, from any number of threads.

    `cluster` is "local", "inline", "consul://HOST:PORT", "ray" or "ray:ADDRESS". By default it is
    CARTWHEEL_CLUSTER, else the cluster of `dev.sh up`, else "local". A `local` cluster stays warm
    until the client closes.
    """

    def __init__(self, cluster: str | Cluster | None = None, *, _policy: Policy = Policy()) -> None:
        self._policy = _policy
        self._name = cluster if isinstance(cluster, str) else None
        self._cluster = cluster if isinstance(cluster, Cluster) else None
        self._choosing = threading.Lock()

    def submit(self, plugin: AnyPlugin, inputs: Inputs = (), **options: Unpack[Options]) -> Summary:
        """Run the job and wait for it. Raises JobFailed unless it succeeds; Ctrl-C cancels it."""
        _check_keywords("submit", options, Options)
        with suppress(InvalidRequest):  # the submission will report it
            self._chosen_cluster().warm_up()
        return self._submission(options).submit(plugin, inputs)

    def publish(
        self, plugin: AnyPlugin, *, name: str | None = None, version: str | None = None
    ) -> str:
        """Store the plugin as it is built now. Returns the NAME@VERSION to submit it by."""
        published = publish(plugin, name, version, self._chosen_cluster())
        return f"{published.name}@{published.version}"

    def resume(
        self,
        job: str,
        plugin: AnyPlugin | None = None,
        *,
        results: bool = True,
        **options: Unpack[ResumeOptions],
    ) -> Summary:
        """Go on with a failed or cancelled job, with its plugin as it is now, or with `plugin`.

        Without `results`, a job that has no output is refused.
        """
        _check_keywords("resume", options, ResumeOptions)
        return self._submission(cast(Options, options)).resume(job, plugin, takes_pairs=results)

    def wait(self, job: str, *, report: StrPath | None = None, results: bool = True) -> Summary:
        """Wait for the job. Raises JobFailed unless it succeeds; Ctrl-C leaves it running.

        With `results`, this takes the pairs of a job that has no output and has lost its client.
        """
        return self._submission({"report": report}).wait(job, takes_pairs=results)

    def cancel(self, job: str) -> Summary:
        """Returns once the job has ended. One that is being published already still succeeds."""
        with self._chosen_cluster().session(job) as session:
            session.inspect(job)
            session.cancel(job, "it was cancelled")
        try:
            return self.wait(job, results=False)
        except JobFailed as ended:
            with self._chosen_cluster().session(job) as session:
                if session.inspect(job).report is None:
                    raise
            return ended.summary

    def jobs(self, search: str = "", *, limit: int = 20) -> list[JobLine]:
        """The jobs under way and then the past ones, newest first."""
        with self._chosen_cluster().session() as session:
            lines = list(session.search(JobSearch(search, 0, limit)).lines)
            for job in {line.job_id for line in lines}.intersection(jobs_with_early_reports()):
                with suppress(InvalidRequest):
                    if report := session.inspect(job).report:
                        bring_up_to_date(report)
        return lines

    def logs(self, job: str, *, follow: bool = False) -> Iterator[str]:
        """What its tasks have printed, in pieces. With `follow`, until the job ends."""
        with self._chosen_cluster().session() as session:
            yield from session.stream_log(job, follow=follow)

    def close(self) -> None:
        with self._choosing:
            if self._cluster is not None:
                self._cluster.close()
            self._cluster = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _submission(self, options: Options) -> "JobRunner":
        from cartwheel.client.job_runner import JobRunner  # while a `local` cluster is starting

        return JobRunner(self._chosen_cluster, options)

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
    **options: Unpack[Options],
) -> Summary:
    """Run one job and wait for it. See `Client`."""
    with Client(cluster) as client:
        return client.submit(plugin, inputs, **options)
