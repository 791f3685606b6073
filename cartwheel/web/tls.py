"""Speaks TLS to browsers for Waitress, which cannot."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NoReturn

from cryptography import x509

from cartwheel.common.net.addresses import Address
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import MiB
from cartwheel.web.security import is_named


class Certificate:
    """A PEM file with the UI's certificate, any chain, and its key unless that lies apart."""

    def __init__(self, path: Path, key: Path | None) -> None:
        def refuse_passphrase() -> NoReturn:
            raise InvalidRequest(f"the key in {key or path} has a passphrase. Give one without")

        try:
            own = x509.load_pem_x509_certificates(path.read_bytes())[0]
        except ValueError:
            raise InvalidRequest(f"{path} holds no certificate in PEM format") from None
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            self.context.load_cert_chain(path, key, refuse_passphrase)
        except ssl.SSLError:
            raise InvalidRequest(
                f"{key or path} does not hold the private key of the certificate in {path}. "
                "Name that key's PEM file with --tls-key"
            ) from None
        self.names = _names_in(own)

    def name_among(self, hosts: Sequence[str]) -> str:
        """Return the first that the certificate is good for, or else a name that it has."""
        own = [name for name in self.names if "*" not in name]
        return next((host for host in [*hosts, *own] if is_named(host, self.names)), hosts[0])


def _names_in(certificate: x509.Certificate) -> list[str]:
    with suppress(x509.ExtensionNotFound):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return [str(n.value).lower() for n in names if isinstance(n, x509.DNSName | x509.IPAddress)]
    return []


def terminate_tls(listener: socket.socket, certificate: Certificate, site: Address) -> None:
    """Relay each connection to `site`, decrypted, for as long as this process lives."""

    async def relay(from_browser: asyncio.StreamReader, to_browser: asyncio.StreamWriter) -> None:
        with closing(to_browser), suppress(OSError):
            from_site, to_site = await asyncio.open_connection(*site)
            await asyncio.gather(_copy(from_browser, to_site), _copy(from_site, to_browser))

    async def accept() -> None:
        server = await asyncio.start_server(relay, sock=listener, ssl=certificate.context)
        await server.serve_forever()

    threading.Thread(target=asyncio.run, args=[accept()], daemon=True).start()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(MiB):
            writer.write(data)
            await writer.drain()
