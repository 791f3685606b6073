"""Builds the site."""

import shlex
from collections.abc import Collection
from http import HTTPStatus

from flask import Flask, render_template, request
from werkzeug.exceptions import HTTPException

from cartwheel.client.cluster import Cluster
from cartwheel.client.console import text
from cartwheel.common.discovery.consul_access import ConsulUnavailable
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.common.net.versions import OtherVersion
from cartwheel.model.errors import CartwheelError
from cartwheel.model.limits import LIMITS
from cartwheel.web import cluster_pages, download_pages, job_pages, launch_pages
from cartwheel.web.security import AccessGuard
from cartwheel.web.submitter import Submitter


def create_app(cluster: Cluster, host_names: Collection[str] = ()) -> tuple[Flask, str]:
    """Return the site, and the token that lets a visitor in."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = LIMITS.upload_bytes
    # Control characters and lone surrogates in users' text are shown as escapes.
    app.jinja_options = {
        "finalize": lambda item: text.printable(item) if type(item) is str else item,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters |= {
        "size": text.size,
        "short": text.short,
        "duration": text.duration,
        "time_left": text.time_left,
        "moment": text.moment,
        "shell_word": shlex.quote,
        "number": "{:,}".format,
        "percent": "{:.0%}".format,
    }
    app.jinja_env.globals |= {"cluster_name": cluster.name, "zip": zip}
    guard = AccessGuard(app, host_names)
    submitter = Submitter(cluster)
    app.register_blueprint(cluster_pages.blueprint(cluster))
    app.register_blueprint(download_pages.blueprint(cluster))
    app.register_blueprint(job_pages.blueprint(cluster, submitter))
    app.register_blueprint(launch_pages.blueprint(cluster, submitter))

    @app.errorhandler(CartwheelError)
    def explain(error: CartwheelError) -> tuple[str, int]:
        if isinstance(error, ConsulUnavailable | OtherVersion):
            return _error_page("The cluster cannot be used", str(error), 503)
        if isinstance(error, MasterUnreachable):
            return _error_page("The cluster does not answer", str(error), 503)
        return _error_page("That cannot be done", f"The reason: {error}.", 400)

    @app.errorhandler(HTTPException)
    def explain_status(error: HTTPException) -> tuple[str, int]:
        return _error_page(error.name, error.description, error.code or 500)

    return app, guard.token


def _error_page(title: str, message: str | None, status: int) -> tuple[str, int]:
    is_outage = status == HTTPStatus.SERVICE_UNAVAILABLE
    page = render_template(
        "error.html",
        title=title,
        message=message,
        is_outage=is_outage,
        is_live=is_outage and request.method == "GET",
    )
    return page, status
