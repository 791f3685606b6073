"""Reads an address that a user has written as HOST:PORT."""

from typing import NamedTuple
from urllib.parse import urlsplit

from cartwheel.model.errors import InvalidRequest

CONSUL_PORT = 8500


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str, *, default_port: int) -> Address:
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        port = default_port if parts.port is None else parts.port
        is_bare = parts.path in ("", "/") and not parts.query and "@" not in parts.netloc
        if parts.hostname and is_bare and parts.scheme in ("", "consul", "http"):
            return Address(parts.hostname, port)
    except ValueError:
        pass
    shown = text.rpartition("@")[2].partition("?")[0]  # either part may hold a secret
    raise InvalidRequest(f"{shown!r} is not an address. Write HOST:PORT, such as 127.0.0.1:8500")
