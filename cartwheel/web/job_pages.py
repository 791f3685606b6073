"""The pages of jobs and workers."""

import re
from collections.abc import Iterable

from flask import Blueprint, Response, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from cartwheel.client.cluster import Cluster
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.job.request import JOB_ID
from cartwheel.model.limits import KiB
from cartwheel.model.reporting.queries import JobSearch, JobView
from cartwheel.web import charts
from cartwheel.web.downloads import Result
from cartwheel.web.submitter import Launcher, obstacle_to_running_again

_JOBS_PER_PAGE = 50
_LOG_BYTES_SHOWN = 32 * KiB
_OUTPUTS_SHOWN = 10


def blueprint(cluster: Cluster, launcher: Launcher) -> Blueprint:
    pages = Blueprint("jobs", __name__)

    def view_of(job: str) -> JobView:
        if not re.fullmatch(JOB_ID, job):
            abort(404, "There is no such job.")
        with cluster.session(job) as session:
            return session.view(job)

    @pages.get("/")
    def index() -> str:
        text, page = (
            request.args.get("q", "").strip(),
            max(request.args.get("page", 1, type=int), 1),
        )
        skip = (min(page, 1_000_000) - 1) * _JOBS_PER_PAGE
        with cluster.session() as session:
            found = session.search(JobSearch(text, skip, _JOBS_PER_PAGE))
        return render_template("jobs.html", found=found, text=text, page=page)

    @pages.get("/jobs/<job>")
    def job(job: str) -> str:
        view = view_of(job)
        if (
            view.progress
            and view.progress.phase == "waiting for its client"
            and launcher.is_own(view.history)
        ):
            launcher.fetch_output(job)
        with cluster.session(job) as session:
            log = session.read_log(job, 0, last=_LOG_BYTES_SHOWN)[0]
        return render_template(
            "job.html",
            view=view,
            graph=charts.stage_graph(view),
            timeline=charts.timeline(view.history.attempts),
            skews=charts.skews(view),
            results=[
                (o, _result_or_reason(view, o.name)) for o in view.report.outputs[:_OUTPUTS_SHOWN]
            ],
            obstacle=obstacle_to_running_again(view.history),
            log=log.decode(errors="replace"),
            is_log_cut=len(log) >= _LOG_BYTES_SHOWN,
        )

    @pages.get("/jobs/<job>/result")
    def result(job: str) -> Response:
        view, output = view_of(job), request.args.get("output", "")
        found = Result(view, output)
        return _download(found.chunks(), f"{view.report.name} {output}", found.suffix)

    @pages.get("/jobs/<job>/log")
    def log(job: str) -> Response:
        with cluster.session(job) as session:
            return _download([session.read_log(job, 0)[0]], job, "log")

    @pages.get("/jobs/<job>/rejects")
    def rejects(job: str) -> Response:
        with cluster.session(job) as session:
            return _download([session.read_rejects(job)], f"{job} rejects", "jsonl")

    @pages.post("/jobs/<job>/cancel")
    def cancel(job: str) -> ResponseReturnValue:
        with cluster.session(job) as session:
            session.cancel(job, "it was cancelled in the web UI")
        return redirect(url_for(".job", job=job), 303)

    @pages.post("/jobs/<job>/again")
    def again(job: str) -> ResponseReturnValue:
        return redirect(url_for(".job", job=launcher.run_again(view_of(job).history)), 303)

    @pages.get("/workers")
    def workers() -> str:
        with cluster.session() as session:
            return render_template("workers.html", status=session.status())

    return pages


def _result_or_reason(view: JobView, output: str) -> Result | str:
    try:
        return Result(view, output)
    except InvalidRequest as refusal:
        return str(refusal)


def _download(chunks: Iterable[bytes], name: str, suffix: str) -> Response:
    plain = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-.")[:80] or "result"
    headers = {"Content-Disposition": f'attachment; filename="{plain}.{suffix}"'}
    return Response(filter(None, chunks), headers=headers, mimetype="application/octet-stream")
