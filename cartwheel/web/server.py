"""Serves the site, so that its token never leaves this machine in clear."""

import socket
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from waitress.server import create_server

from cartwheel.client.cluster import Cluster
from cartwheel.common.net.addresses import Address
from cartwheel.model.errors import CartwheelError, InvalidRequest
from cartwheel.model.limits import LIMITS
from cartwheel.model.reporting.queries import JobSearch
from cartwheel.web.app import create_app
from cartwheel.web.tls import Certificate, terminate_tls

# Each has a thread, since a download that is paused keeps its own.
_CONNECTIONS = 100


class Entrance:
    """The socket that visitors reach, and the `names` that it answers to."""

    def __init__(
        self, listen: Address, certificate: Path | None, key: Path | None, proxy_url: str | None
    ) -> None:
        if key and not certificate:
            raise InvalidRequest("--tls-key needs its certificate. Give --tls-cert too")
        self.certificate = Certificate(certificate, key) if certificate else None
        behind = _checked_proxy_url(proxy_url) if proxy_url is not None else None
        self.listener = _listening_on(listen)
        host = self.listener.getsockname()[0]
        if not (ip_address(host).is_loopback or certificate or behind):
            self.listener.close()
            raise InvalidRequest(
                f"on {listen.host}, the UI's token would cross the network in clear. Give "
                "--tls-cert and --tls-key, or --behind-proxy https://NAME if a proxy serves TLS "
                "for it. Or leave it on loopback, and use an SSH tunnel"
            )
        own_name = socket.gethostname() if ip_address(host).is_unspecified else listen.host
        self.names = [own_name, *(self.certificate.names if self.certificate else ())]
        self._behind = behind

    def url(self, other_names: Collection[str]) -> SplitResult:
        """Return the address that visitors know it by."""
        name, port = self.names[0], self.listener.getsockname()[1]
        if self.certificate:  # A browser would warn of a name that it lacks.
            name = self.certificate.name_among([name, *other_names])
        scheme = "https" if self.certificate else "http"
        return self._behind or urlsplit(f"{scheme}://{Address(name, port)}")


def serve(
    cluster: Cluster,
    entrance: Entrance,
    host_names: Collection[str],
    announce: Callable[[str], None],
) -> None:
    """Serve the site until the process is interrupted. `announce` is given its link."""
    with cluster.master() as master:
        master.describe()  # Fail now if the cluster does not answer.
    url = entrance.url(host_names)
    app, token = create_app(cluster, [url.hostname or "", *entrance.names, *host_names])
    listener = entrance.listener
    if entrance.certificate:
        listener = _listening_on(Address("127.0.0.1", 0))
        terminate_tls(entrance.listener, entrance.certificate, Address(*listener.getsockname()))
    server = create_server(
        app,
        sockets=[listener],
        threads=_CONNECTIONS,
        connection_limit=_CONNECTIONS,
        ident="",
        url_scheme=url.scheme,
        url_prefix=url.path,
        max_request_body_size=LIMITS.upload_bytes,
    )
    threading.Thread(target=_warm_up, args=[cluster], daemon=True).start()
    announce(f"{url.geturl()}/?token={token}")
    server.run()


def _listening_on(address: Address) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server(address, family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]  # Python adds the address.
        raise InvalidRequest(f"cannot listen on {address} ({reason})") from None


def _checked_proxy_url(text: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text.rstrip("/"))
        is_plain = not (url.query or url.fragment or url.username or url.port == 0)
        if url.scheme == "https" and url.hostname and is_plain:
            return url
    raise InvalidRequest(
        "--behind-proxy takes the address that browsers use, such as https://jobs.example.org"
    )


def _warm_up(cluster: Cluster) -> None:
    """Have the master load every past job, by a search that finds none."""
    with suppress(CartwheelError), cluster.master() as master:
        master.search(JobSearch("\0"))
