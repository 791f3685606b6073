"""A job's results, rejects and log, as files."""

import io
import re
from typing import IO

from flask import Blueprint, Response, render_template, request, send_file
from flask.typing import ResponseReturnValue

from cartwheel.client.cluster import Cluster
from cartwheel.model.errors import CartwheelError
from cartwheel.model.reporting.queries import JobView
from cartwheel.web.job_lookup import view_of
from cartwheel.web.results.conversions import as_csv, as_workbook
from cartwheel.web.results.stored import Result

_CONVERSIONS = {"xlsx": as_workbook, "csv": as_csv}
# What some system allows in no file's name, and the marks that would show a name back to front
_NOT_IN_A_NAME = re.compile(
    r'[\x00-\x1f\x7f-\x9f/\\:*?"<>|\u202a-\u202e\u2066-\u2069\ud800-\udfff]+'
)
# This leaves room in 255 bytes for a suffix, and for what a browser adds to it.
_NAME_BYTES = 220


def blueprint(cluster: Cluster) -> Blueprint:
    pages = Blueprint("downloads", __name__)

    @pages.get("/jobs/<job>/result")
    def result(job: str) -> Response:
        view, found = _asked_for(cluster, job)
        return _download(found.as_written(), [view.report.name, found.stats.name], found.suffix)

    @pages.get("/jobs/<job>/result.<any(xlsx, csv):suffix>")
    def table(job: str, suffix: str) -> ResponseReturnValue:
        view, found = _asked_for(cluster, job)
        try:
            file = _CONVERSIONS[suffix](found)
        except CartwheelError as refusal:
            page = render_template("not_converted.html", job=job, result=found, why=str(refusal))
            return page, 400
        return _download(file, [view.report.name, found.stats.name], suffix)

    @pages.get("/jobs/<job>/log")
    def log(job: str) -> Response:
        with cluster.master(job) as master:
            return _download(io.BytesIO(master.read_log(job)[0]), [job], "log")

    @pages.get("/jobs/<job>/rejects")
    def rejects(job: str) -> Response:
        with cluster.master(job) as master:
            return _download(io.BytesIO(master.read_rejects(job)), [job, "rejects"], "jsonl")

    return pages


def _asked_for(cluster: Cluster, job: str) -> tuple[JobView, Result]:
    view = view_of(cluster, job)
    return view, Result(view, request.args.get("output", ""))


def _download(file: IO[bytes], names: list[str], suffix: str) -> Response:
    return send_file(
        file,
        "application/octet-stream",
        as_attachment=True,
        download_name=f"{_file_name(names)}.{suffix}",
        conditional=False,
    )


def _file_name(names: list[str]) -> str:
    """Join the names. If they are too long, the first is cut before the last, which tells more."""
    kept: list[str] = []
    room = _NAME_BYTES
    for name in reversed(names):
        encoded = _NOT_IN_A_NAME.sub("_", name).encode()[:room]
        kept.insert(0, encoded.decode(errors="ignore"))
        room -= len(encoded)
    return "-".join(filter(None, kept)).strip(". ") or "result"
