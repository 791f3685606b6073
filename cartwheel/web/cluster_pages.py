"""The lists of jobs and of workers."""

from flask import Blueprint, current_app, render_template, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from cartwheel.client.cluster import Cluster
from cartwheel.model.errors import NoSuchJob
from cartwheel.model.reporting.queries import JobSearch

_JOBS_PER_PAGE = 50


def blueprint(cluster: Cluster) -> Blueprint:
    pages = Blueprint("cluster", __name__)

    @pages.get("/")
    def jobs() -> str:
        query = request.args.get("q", "").strip()
        page = max(request.args.get("page", 1, type=int), 1)
        skip = (min(page, 1_000_000) - 1) * _JOBS_PER_PAGE
        with cluster.master() as master:
            found = master.search(JobSearch(query, skip, _JOBS_PER_PAGE))
        return render_template("jobs.html", found=found, text=query, page=page)

    @pages.get("/workers")
    def workers() -> str:
        with cluster.master() as master:
            return render_template("workers.html", status=master.status())

    @pages.app_errorhandler(NoSuchJob)
    def no_such_job(_: NoSuchJob) -> ResponseReturnValue:
        return current_app.handle_http_exception(NotFound("This cluster has no such job."))

    return pages
