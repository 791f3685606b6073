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
from cartwheel.client.console.text import printable
from cartwheel.common.discovery.consul_api import ConsulUnavailable
from cartwheel.common.net.addresses import Address
from cartwheel.common.net.rpc import MasterUnreachable
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.queries import JobSearch
from cartwheel.web import job_pages, launch_pages
from cartwheel.web.security import Gate
from cartwheel.web.submitter import Launcher

_THREADS = 16


def create_app(cluster: Cluster, host_names: Collection[str] = ()) -> tuple[Flask, str]:
    """With its token."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = LIMITS.upload_bytes
    app.config["MAX_FORM_PARTS"] = LIMITS.upload_files
    # Control characters and lone surrogates in users' text are shown as escapes.
    app.jinja_options = {
        "finalize": lambda item: printable(item) if type(item) is str else item,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters |= {
        "size": text.size,
        "short": text.short,
        "duration": text.duration,
        "moment": text.moment,
        "number": "{:,}".format,
        "percent": "{:.0%}".format,
    }
    app.jinja_env.globals |= {"cluster_name": cluster.name, "zip": zip}
    gate, launcher = Gate(app, host_names), Launcher(cluster)
    app.register_blueprint(job_pages.blueprint(cluster, launcher))
    app.register_blueprint(launch_pages.blueprint(cluster, launcher))

    @app.errorhandler(CartwheelError)
    def explain(error: CartwheelError) -> tuple[str, int]:
        is_away = isinstance(error, ConsulUnavailable | MasterUnreachable)
        title = "The cluster does not answer" if is_away else "That cannot be done"
        return render_template(
            "error.html", title=title, message=str(error)
        ), 503 if is_away else 400

    @app.errorhandler(HTTPException)
    def explain_status(error: HTTPException) -> tuple[str, int]:
        return render_template(
            "error.html", title=error.name, message=error.description
        ), error.code or 500

    return app, gate.token


def serve(
    cluster: Cluster, listen: Address, host_names: Collection[str], announce: Callable[[str], None]
) -> None:
    """Until it is interrupted."""
    with cluster.session() as session:
        session.describe()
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


def _warm_up(cluster: Cluster) -> None:
    """A search that finds nothing has the master read every past job."""
    with suppress(CartwheelError), cluster.session() as session:
        session.search(JobSearch("\0"))
