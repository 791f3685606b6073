"""Calls Consul's HTTP API. No other module imports python-consul."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import consul
import requests
from requests.adapters import HTTPAdapter

from cartwheel.common.discovery.interface import Member, Role
from cartwheel.common.net.addresses import Address
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS


class ConsulUnavailable(InvalidRequest):
    pass


class _TimeLimit(HTTPAdapter):
    """Adds the timeout that python-consul lacks, so that a silent agent cannot hang its caller."""

    def __init__(self, read_s: float) -> None:
        super().__init__()
        self._timeout = LIMITS.consul_s, read_s

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> Any:
        options["timeout"] = self._timeout
        return super().send(request, *args, **options)


class Agent:
    """One connection to an agent, for one thread.

    The endpoints are built on this object and not on `consul.Consul`, whose constructor lets
    environment variables override the address, and which puts the token in URLs that errors print.
    """

    token = dc = None
    consistency = "default"

    def __init__(self, address: Address, read_s: float = LIMITS.consul_s) -> None:
        self._address = address
        self.http = consul.std.HTTPClient(*str(address).rsplit(":", 1), "http")
        self.http.session.trust_env = False  # a proxy setting would divert even loopback
        self.http.session.mount("http://", _TimeLimit(read_s))
        if token := os.environ.get("CONSUL_HTTP_TOKEN", "").strip():
            self.http.session.headers["X-Consul-Token"] = token
        self._agent = consul.base.Consul.Agent(self)
        self._health = consul.base.Consul.Health(self)
        self._sessions = consul.base.Consul.Session(self)
        self._kv = consul.base.Consul.KV(self)

    def close(self) -> None:
        self.http.session.close()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (consul.base.ACLPermissionDenied, consul.base.ACLDisabled):
            raise ConsulUnavailable(
                f"Consul at {self._address} denied the request. Set CONSUL_HTTP_TOKEN to a token "
                "with the rights that docs/deployment.md lists for this role"
            ) from None
        except (OSError, consul.ConsulException, ValueError, KeyError, TypeError):
            raise ConsulUnavailable(
                f"Consul does not answer at {self._address}. Check the address, or start a "
                "cluster with `./dev.sh up`, or use `--cluster local`"
            ) from None

    def members(self, role: Role, after: int = 0) -> tuple[int, list[Member]]:
        """Return Consul's index and the healthy members. With `after`, wait for a later index."""
        with self._explaining_errors():
            index, entries = self._health.service(
                _service(role), index=after or None, wait=f"{LIMITS.consul_watch_s}s", passing=True
            )
            return int(index), [_member(entry) for entry in entries]

    def register(self, role: Role, member: Member, listening: Address, ttl_s: int) -> None:
        everywhere = listening.host in ("0.0.0.0", "::")
        check = consul.Check.ttl(f"{ttl_s}s")
        with self._explaining_errors():
            accepted = self._agent.service.register(
                _service(role),
                service_id=_service_id(role, member),
                # Left empty, Consul gives the address of the agent's own machine.
                address=None if everywhere else listening.host,
                port=listening.port,
                tags=[f"name={member.name}", f"key={member.fingerprint}", f"epoch={member.epoch}"],
                check=check | {"Status": "passing", "DeregisterCriticalServiceAfter": "1m"},
            )
            if not accepted:
                raise consul.ConsulException

    def heartbeat(self, role: Role, member: Member) -> bool:
        """Pass the member's check. Return False if the agent has forgotten it, or is down."""
        with suppress(ConsulUnavailable), self._explaining_errors():
            return bool(self._agent.check.ttl_pass(f"service:{_service_id(role, member)}"))
        return False

    def deregister(self, role: Role, member: Member) -> None:
        with suppress(ConsulUnavailable), self._explaining_errors():
            self._agent.service.deregister(_service_id(role, member))

    def lock_holder(self, member: Member) -> str | None:
        with self._explaining_errors():
            holder: str | None = (self._kv.get(_lock(member))[1] or {}).get("Session")
            return holder

    def try_lock(self, member: Member) -> str | None:
        """Take the leader's lock if it is free, and return the Consul session that holds it.

        A session's own TTL is 10 s at least, and expires after twice that. So it is tied to the
        member's check, and has no lock delay: epochs keep out a leader that has not yet noticed.
        """
        with self._explaining_errors():
            checks = ["serfHealth", f"service:{_service_id('master', member)}"]
            session: str = self._sessions.create(member.name, checks=checks, lock_delay=0)
            if self._kv.put(_lock(member), member.name, acquire=session):
                return session
            self._sessions.destroy(session)
        return None


def _lock(member: Member) -> str:
    return f"cartwheel/{member.fingerprint}/leader"


def _service(role: Role) -> str:
    return f"cartwheel-{role}"


def _service_id(role: Role, member: Member) -> str:
    return f"{_service(role)}-{member.name}"


def _member(entry: dict[str, Any]) -> Member:
    service = entry["Service"]
    tags = dict(tag.partition("=")[::2] for tag in service["Tags"] or ())
    address = Address(service["Address"] or entry["Node"]["Address"], service["Port"])
    epoch = tags.get("epoch", "")
    return Member(
        name=tags.get("name", service["ID"]),
        address=str(address),
        fingerprint=tags.get("key"),
        epoch=int(epoch) if epoch.isdecimal() else 0,
    )
