"""Builds the site and serves it."""

import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

from flask import Flask, render_template
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from cartwheel.client.cluster import Cluster
from cartwheel.client.console import text
from cartwheel.common.discovery.consul_access import ConsulUnavailable
from cartwheel.common.net.addresses import Address
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.common.net.versions import OtherVersion
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.queries import JobSearch
from cartwheel.web import cluster_pages, download_pages, job_pages, launch_pages
from cartwheel.web.security import AccessGuard
from cartwheel.web.submitter import Submitter

_THREADS = 16


def create_app(cluster: Cluster, host_names: Collection[str] = ()) -> tuple[Flask, str]:
    """Return the site, and the token that lets a visitor in."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = LIMITS.upload_bytes
    app.config["MAX_FORM_PARTS"] = LIMITS.upload_files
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
            return _error_page("The cluster cannot be used", str(error)), 503
        if isinstance(error, MasterUnreachable):
            return _error_page("The cluster does not answer", str(error)), 503
        return _error_page("That cannot be done", str(error)), 400

    @app.errorhandler(HTTPException)
    def explain_status(error: HTTPException) -> tuple[str, int]:
        return _error_page(error.name, error.description), error.code or 500

    return app, guard.token


def serve(
    cluster: Cluster, listen: Address, host_names: Collection[str], announce: Callable[[str], None]
) -> None:
    """Serve the site until the process is interrupted. `announce` is given its link."""
    with cluster.master() as master:
        master.describe()  # Fail now if the cluster does not answer.
    is_everywhere = listen.host in ("0.0.0.0", "::")
    shown = socket.gethostname() if is_everywhere else listen.host
    app, token = create_app(cluster, [shown, *host_names])
    try:
        family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        listener = socket.create_server(listen, family=family)
    except OSError as error:
        raise InvalidRequest(f"cannot listen on {listen} ({error.strerror})") from None
    server = create_server(
        app,
        sockets=[listener],
        threads=_THREADS,
        ident="",
        max_request_body_size=LIMITS.upload_bytes,
    )
    threading.Thread(target=_warm_up, args=[cluster], daemon=True).start()
    announce(f"http://{Address(shown, listener.getsockname()[1])}/?token={token}")
    server.run()


def _error_page(title: str, message: str | None) -> str:
    return render_template("error.html", title=title, message=message)


def _warm_up(cluster: Cluster) -> None:
    """Have the master load every past job, by a search that finds none."""
    with suppress(CartwheelError), cluster.master() as master:
        master.search(JobSearch("\0"))
