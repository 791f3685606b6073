"""One job, from the user's arguments to its summary. However it ends, the user is told how."""

import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cartwheel.client.cluster import Cluster
from cartwheel.client.console.progress import (
    BarProgress,
    Listener,
    PlainProgress,
    Update,
)
from cartwheel.client.console.summary import show_summary
from cartwheel.client.console.text import say
from cartwheel.client.describe import describe, show_plan, show_shipping
from cartwheel.client.errors import Interrupted, MasterLost
from cartwheel.client.outputs.receiver import clean_up_abandoned_outputs
from cartwheel.client.outputs.report_file import ReportFile, bring_up_to_date
from cartwheel.client.outputs.spool import Spool
from cartwheel.client.packaging.builder import AnyPlugin, name_of
from cartwheel.client.plugin_names import looked_up
from cartwheel.client.request.builder import Preparation
from cartwheel.client.request.checks import Inputs, Options
from cartwheel.client.request.resume import plugin_of, resumable_request
from cartwheel.client.summary import JobFailed, JobRefused, Summary
from cartwheel.common.home import own_folder
from cartwheel.common.storage.local_files import private_folder, scratch_folder, write_whole
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.job.request import JobRequest
from cartwheel.model.redaction import Secrets
from cartwheel.model.reporting.registry import PluginVersion
from cartwheel.model.reporting.report import Accepted, Progress, Report, Status, Transfer


class JobRunner:
    def __init__(self, choose_cluster: Callable[[], Cluster], options: Options) -> None:
        self._choose_cluster, self._options = choose_cluster, options
        self._name = options.get("name") or "job"
        self._started = time.monotonic()
        self._job_id: str | None = None
        self._skipped: tuple[str, ...] = ()
        self._report_file: ReportFile | None = None
        self._spool: Spool | None = None
        self._secrets = Secrets(())
        # Whether this client only watches, so that the job's time is not its own
        self._only_waits = False
        self._may_go_on = False

    def submit(
        self, plugin: AnyPlugin | PluginVersion, inputs: Inputs, folder: str | None = None
    ) -> Summary:
        self._name = self._options.get("name") or name_of(plugin)

        def work(cluster: Cluster, scratch: Path) -> Report:
            preparation = Preparation(
                looked_up(plugin, cluster), inputs, self._options, scratch, folder=folder
            )
            return self._run(preparation, cluster, scratch)

        return self._see_through(work)

    def resume(self, job: str, plugin: AnyPlugin | None, *, takes_pairs: bool) -> Summary:
        def work(cluster: Cluster, scratch: Path) -> Report:
            with cluster.session(job) as session:
                earlier = resumable_request(job, session.inspect(job))
            if earlier.format == "pairs" and not takes_pairs:
                raise InvalidRequest(
                    f"this job's results() are for Python. Call Client().resume({job!r})"
                )
            preparation = Preparation(
                looked_up(plugin or plugin_of(earlier), cluster),
                (),
                self._options,
                scratch,
                earlier,
            )
            return self._run(preparation, cluster, scratch)

        return self._see_through(work)

    def wait(self, job: str, *, takes_pairs: bool) -> Summary:
        self._job_id, self._only_waits = job, True

        def work(cluster: Cluster, scratch: Path) -> Report:
            with cluster.session(job) as session:
                request, spool = session.inspect(job).request, Spool()
                with self._listening(cluster) as listen:
                    report = session.wait(job, listen, spool, takes_pairs)
                self._take_rows(report, request, spool)
                return self._with_files_here(report, cluster)

        return self._see_through(work)

    def _see_through(self, work: Callable[[Cluster, Path], Report]) -> Summary:
        try:
            if report_path := self._options.get("report"):
                output = self._options.get("output")
                self._report_file = ReportFile(
                    os.fspath(report_path), os.fspath(output) if output else None
                )
            cluster = self._choose_cluster()
            clean_up_abandoned_outputs(self._job_id, lambda job: _report_committed(job, cluster))
            with scratch_folder(own_folder(None, "client") / "scratch") as scratch:
                report = work(cluster, scratch)
            # What was skipped is known only to the client that submitted it.
            self._skipped = bring_up_to_date(report) or self._skipped
        except CartwheelError as error:
            self._may_go_on = isinstance(error, MasterLost)
            report = self._own_report(
                "refused" if isinstance(error, InvalidRequest) else "failed", error
            )
        except Interrupted as interrupt:
            self._conclude(interrupt.report)
            raise KeyboardInterrupt from None
        except KeyboardInterrupt:
            if not self._only_waits:
                self._conclude(self._own_report("cancelled", "it was interrupted"))
            raise
        except BaseException as error:  # on `inline`, the plugin's own
            self._conclude(self._own_report("failed", repr(error)))
            raise
        summary = self._conclude(report)
        if summary.status not in ("succeeded", "checked", "running"):
            raise (JobRefused if summary.status == "refused" else JobFailed)(summary)
        return summary

    def _run(self, preparation: Preparation, cluster: Cluster, scratch: Path) -> Report:
        self._name, self._skipped = preparation.name, preparation.skipped
        self._secrets = Secrets(preparation.env.values())
        if self._options.get("detach") and not cluster.is_lasting:
            raise InvalidRequest(
                f"a job on `{cluster.name}` ends with its client, and cannot be detached. "
                "Use `local` or Consul"
            )
        is_dry = self._options.get("dry_run")
        say(f"{'Checking' if is_dry else 'Running'} {self._name} on {cluster.name}")
        preparation.build()
        with cluster.reserve():
            preparation.fit_to(cluster.describe())
            preparation.add_side_files(lambda: describe(preparation, cluster))
            if is_dry:
                return self._dry_run(preparation, cluster)
            job, spool = preparation.job("run"), Spool()
            with self._listening(cluster) as listen:
                report = cluster.run(job, listen, spool)
        if report.status == "succeeded" and not (job.request.destination or spool.starts):
            raise CartwheelError(
                "the job's rows went to a `cartwheel wait` while this client was away"
            )
        self._take_rows(report, job.request, spool)
        return self._with_files_here(report, cluster)

    def _dry_run(self, preparation: Preparation, cluster: Cluster) -> Report:
        environment = preparation.environment
        show_shipping(environment, *preparation.shipped())
        if not preparation.has_inputs:
            report = Report.unstarted(self._name, "checked", None)
            return dataclasses.replace(
                report, python=environment.python, packages=environment.versions
            )
        report = cluster.run(preparation.job("dry run"), lambda update: None)
        if report.plan is not None:
            show_plan(report.plan)
        return report

    @contextmanager
    def _listening(self, cluster: Cluster) -> Iterator[Listener]:
        def listen(update: Update) -> None:
            match update:
                case Accepted(job_id):
                    self._job_id = job_id
                    display.begin(job_id)
                case Progress() | Transfer():
                    display.show(update)

        # Bars would draw over a debugger's prompt.
        has_bars = sys.stderr.isatty() and not cluster.is_inline
        with closing(BarProgress() if has_bars else PlainProgress()) as display:
            yield listen

    def _take_rows(self, report: Report, request: JobRequest | None, spool: Spool) -> None:
        if report.status == "succeeded" and request is not None and spool.starts:
            if request.format == "pairs":
                self._spool = spool
            else:
                spool.print()

    def _with_files_here(self, report: Report, cluster: Cluster) -> Report:
        """Rejects on another machine are of no use, and nor is a log that ends with its cluster."""
        wants_rejects = report.rejects is not None and not (
            cluster.is_inline or (cluster.is_lasting and os.path.exists(report.rejects))
        )
        wants_log = report.log is not None and not cluster.is_lasting
        if (job := report.job_id) is None or not (wants_rejects or wants_log):
            return report
        folder = private_folder(own_folder(None, "client") / "fetched")
        try:
            with cluster.session(job) as session:
                if wants_rejects:
                    write_whole(path := folder / f"{job}.jsonl", session.read_rejects(job))
                    report = dataclasses.replace(report, rejects=str(path))
                if wants_log:
                    write_whole(path := folder / f"{job}.log", session.read_log(job, 0)[0])
                    report = dataclasses.replace(report, log=str(path))
        except (InvalidRequest, OSError) as error:
            warning = f"the job's files are only in the master's store, since {error}"
            return dataclasses.replace(report, warnings=(*report.warnings, warning))
        return report

    def _own_report(self, status: Status, error: object) -> Report:
        report = Report.unstarted(self._name, status, str(error))
        return dataclasses.replace(report, job_id=self._job_id)

    def _conclude(self, report: Report) -> Summary:
        error = report.error and self._secrets.hide(report.error)
        skipped = tuple(map(self._secrets.hide_in_name, self._skipped))
        duration = report.duration if self._only_waits else time.monotonic() - self._started
        report = dataclasses.replace(report, error=error, duration=duration)
        show_summary(report, skipped)
        if self._report_file is not None:
            is_final = report.status != "running" and not self._may_go_on
            self._report_file.write(report, skipped, is_final=is_final)
        return Summary(report, skipped, self._spool)


def _report_committed(job: str, cluster: Cluster) -> None:
    if cluster.is_lasting:
        with cluster.session(job) as session:
            session.report_committed(job)
