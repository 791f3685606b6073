"""A job's page."""

from collections.abc import Callable, Iterator
from typing import Any

from flask import Blueprint, redirect, render_template, url_for
from flask.typing import ResponseReturnValue

from cartwheel.client.cluster import Cluster
from cartwheel.client.console.text import duration
from cartwheel.model.job.formats import PAIRS
from cartwheel.model.job.options import OPTIONS, JobOptions
from cartwheel.model.limits import KiB, MiB
from cartwheel.web.charts.skew import skews
from cartwheel.web.charts.stages import stage_diagram
from cartwheel.web.charts.timeline import timeline
from cartwheel.web.failure_wording import explanation_of
from cartwheel.web.job_lookup import view_of
from cartwheel.web.results.cards import results_of
from cartwheel.web.submitter import Submitter

_LOG_BYTES_SHOWN = 32 * KiB
_WORDING_BY_UNIT: dict[str | None, Callable[[Any], str]] = {
    None: lambda value: "yes" if value is True else str(value),
    "names": ", ".join,
    "bytes": lambda size: f"{size // MiB} MiB",
    "seconds": duration,
}


def blueprint(cluster: Cluster, submitter: Submitter) -> Blueprint:
    pages = Blueprint("jobs", __name__)

    @pages.get("/jobs/<job>")
    def job(job: str) -> str:
        view = view_of(cluster, job)
        asked = view.history.request
        phase = view.progress.phase if view.progress else None
        if phase == "waiting for its client" and submitter.has_submitted(view.history):
            submitter.fetch_output(job)
        with cluster.master(job) as master:
            log = master.read_log(job, last=_LOG_BYTES_SHOWN)[0]
            problems = master.status().problems if phase == "waiting for workers" else {}
        return render_template(
            "job.html",
            view=view,
            diagram=stage_diagram(view),
            timeline=timeline(view),
            skews=skews(view),
            results=results_of(view),
            options=_labelled(asked.options),
            problems=problems,
            obstacle=submitter.obstacle_to_running_again(view.history),
            can_reopen=submitter.can_reopen(view.history),
            failure=explanation_of(view),
            resume_cluster=view.resume_cluster or cluster.name,
            is_resumed_by_command=bool(asked.origin.plugin) and asked.format != PAIRS.name,
            log=log.decode(errors="replace"),
            is_log_cut=len(log) >= _LOG_BYTES_SHOWN,
        )

    @pages.post("/jobs/<job>/cancel")
    def cancel(job: str) -> ResponseReturnValue:
        with cluster.master(job) as master:
            master.cancel(job, "it was cancelled in the web UI")
        return redirect(url_for(".job", job=job), 303)

    return pages


def _labelled(options: JobOptions) -> Iterator[tuple[str, str]]:
    """Yield the label and the worded value of each option that is set."""
    for name, spec in OPTIONS.items():
        value = getattr(options, name)
        if spec.label and value:
            yield spec.label, _WORDING_BY_UNIT[spec.unit](value)
