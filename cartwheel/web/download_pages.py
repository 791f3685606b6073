"""A job's results, rejects and log, as files."""

import re
from collections.abc import Iterable

from flask import Blueprint, Response, request

from cartwheel.client.cluster import Cluster
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.reporting.queries import JobView
from cartwheel.model.reporting.report import OutputStats
from cartwheel.web.downloads import Result
from cartwheel.web.job_lookup import view_of

_OUTPUTS_SHOWN = 10


def blueprint(cluster: Cluster) -> Blueprint:
    pages = Blueprint("downloads", __name__)

    @pages.get("/jobs/<job>/result")
    def result(job: str) -> Response:
        view = view_of(cluster, job)
        output = request.args.get("output", "")
        found = Result(view, output)
        return _download(found.chunks(), f"{view.report.name} {output}", found.suffix)

    @pages.get("/jobs/<job>/log")
    def log(job: str) -> Response:
        with cluster.master(job) as master:
            return _download([master.read_log(job)[0]], job, "log")

    @pages.get("/jobs/<job>/rejects")
    def rejects(job: str) -> Response:
        with cluster.master(job) as master:
            return _download([master.read_rejects(job)], f"{job} rejects", "jsonl")

    return pages


def results_of(view: JobView) -> list[tuple[OutputStats, Result | str]]:
    return [(o, _result_or_reason(view, o.name)) for o in view.report.outputs[:_OUTPUTS_SHOWN]]


def _result_or_reason(view: JobView, output: str) -> Result | str:
    try:
        return Result(view, output)
    except InvalidRequest as refusal:
        return str(refusal)


def _download(chunks: Iterable[bytes], name: str, suffix: str) -> Response:
    plain = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-.")[:80] or "result"
    headers = {"Content-Disposition": f'attachment; filename="{plain}.{suffix}"'}
    return Response(filter(None, chunks), headers=headers, mimetype="application/octet-stream")
