"""gRPC channels and servers. Both sides' options are here, because they have to agree.

TCP is always mutual TLS. Without a key, the only addresses are Unix sockets. Every call states its
caller's version, and a server refuses one that it does not work with.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import grpc

from cartwheel.common.net.tls import MEMBER_NAME, ClusterKey
from cartwheel.common.net.versions import (
    Version,
    client_version,
    mismatch,
    server_version,
    version_in,
)
from cartwheel.model import wire
from cartwheel.model.clock import short_waits
from cartwheel.model.errors import InvalidRequest
from cartwheel.model.limits import LIMITS, Policy
from cartwheel.proto.common_pb2 import Envelope

# gRPC reads this when it is first used. Otherwise it prints a line for each connection that ends.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

T = TypeVar("T")
Context = grpc.aio.ServicerContext[Any, Any]

# The codes that mean that the other end is gone, or is going
LOST = {
    grpc.StatusCode.UNIMPLEMENTED,  # a master that has gone back to standing by
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
}

# With these codes, the details are gRPC's own text. With the others, they are ours.
_PLAIN_REASONS = {
    grpc.StatusCode.UNAVAILABLE: "it does not answer",
    grpc.StatusCode.UNIMPLEMENTED: "what answers there is not the expected kind of server",
    grpc.StatusCode.DEADLINE_EXCEEDED: "it did not answer in time",
    grpc.StatusCode.CANCELLED: "its connection was closed",
    grpc.StatusCode.INTERNAL: "its connection broke",
}

_SHARED_OPTIONS = [
    ("grpc.max_receive_message_length", LIMITS.message_bytes),
    ("grpc.enable_http_proxy", 0),  # http_proxy would divert even loopback
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
]


_PARTIES = {
    "cartwheel.Master": ("this client", "the master"),
    "cartwheel.Worker": ("the master", "the worker"),
}


class MasterUnreachable(InvalidRequest):
    pass


def channel(address: str, key: ClusterKey | None, policy: Policy) -> grpc.Channel:
    """Open a client's channel to a master."""
    options = _channel_options(key, policy, client_version())
    if key is None:  # Without pings, a call that a frozen master has taken would never end.
        pings = _ping_options(policy.local_silence_s)
        return grpc.insecure_channel(_unix_only(address), options + pings)
    return grpc.secure_channel(_tcp_only(address), _credentials(key), options)


def async_channel(address: str, key: ClusterKey | None, policy: Policy) -> grpc.aio.Channel:
    """Open a master's or a worker's channel to a worker."""
    options = _channel_options(key, policy, _own_version(key))
    if key is None:
        return grpc.aio.insecure_channel(_unix_only(address), options)
    return grpc.aio.secure_channel(_tcp_only(address), _credentials(key), options)


def server(address: str, key: ClusterKey | None, policy: Policy) -> tuple[grpc.aio.Server, int]:
    """Return a server that is bound but not started, and its port."""
    made = grpc.aio.server(
        interceptors=[_VersionCheck(_own_version(key))],
        options=_server_options(key, policy),
    )
    try:
        if key is None:
            return made, made.add_insecure_port(_unix_only(address))
        credentials = grpc.ssl_server_credentials(
            [(key.private_key, key.certificate)], key.certificate, require_client_auth=True
        )
        return made, made.add_secure_port(address, credentials)
    except RuntimeError:
        raise InvalidRequest(
            f"cannot listen on {address}. The port may be in use, or the host not this machine"
        ) from None


def add_health_service(server: grpc.aio.Server) -> Callable[[], Awaitable[None]]:
    """Add gRPC's standard health service. It says SERVING until the returned function is called."""
    from grpc_health.v1 import health, health_pb2_grpc  # which clients need not wait for

    servicer = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    return servicer.enter_graceful_shutdown  # type: ignore[no-any-return]


class _VersionCheck(grpc.aio.ServerInterceptor):
    """Refuses a call before its message is read, or its epoch can displace another master."""

    def __init__(self, ours: Version) -> None:
        self._ours = ours

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        theirs = version_in(dict(details.invocation_metadata).get("user-agent", ""))
        if theirs.works_with(self._ours) or details.method.startswith("/grpc.health."):
            return await continuation(details)
        service = details.method.split("/")[1]
        caller, callee = _PARTIES.get(service, ("the sender", "the receiver"))

        async def refuse(requests: object, context: Context) -> None:
            # Every version shows this code's text. Some others tell a master that it is deposed.
            why = mismatch(caller, theirs, callee, self._ours)
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, why)

        return grpc.stream_stream_rpc_method_handler(refuse)


def _own_version(key: ClusterKey | None) -> Version:
    """With no key, the master and its worker are one process, which need not work out its build."""
    return server_version() if key else client_version()


def _ping_ms(silence_s: int) -> int:
    return silence_s * 1000 // 4


def _ping_options(silence_s: int) -> list[tuple[str, object]]:
    """Have a channel give up on a peer that has been silent for that long."""
    timeout_ms = silence_s * 1000 - _ping_ms(silence_s)
    return [
        ("grpc.keepalive_time_ms", _ping_ms(silence_s)),
        ("grpc.keepalive_timeout_ms", timeout_ms),
        ("grpc.http2.ping_timeout_ms", timeout_ms),  # without it, a frozen peer goes unnoticed
        ("grpc.http2.max_pings_without_data", 0),
    ]


def _channel_options(
    key: ClusterKey | None, policy: Policy, version: Version
) -> list[tuple[str, object]]:
    options = [
        *_SHARED_OPTIONS,
        ("grpc.primary_user_agent", version.label),
        # A new channel inherits no old one's backoff, nor its connection to a frozen server.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.min_reconnect_backoff_ms", int(LIMITS.connect_s * 1000)),  # bounds connecting
    ]
    if key is None:
        return options
    return [
        *options,
        ("grpc.ssl_target_name_override", MEMBER_NAME),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.dns_enable_srv_queries", 0),
        *_ping_options(policy.silence_s),
    ]


def _server_options(key: ClusterKey | None, policy: Policy) -> list[tuple[str, object]]:
    options: list[tuple[str, object]] = [
        *_SHARED_OPTIONS,
        ("grpc.http2.min_ping_interval_without_data_ms", _ping_ms(policy.silence_s) // 2),
        ("grpc.http2.max_ping_strikes", 0),
    ]
    if key is None:
        return options
    half_ms = int(policy.vanished_caller_s * 500)
    return [
        *options,
        ("grpc.keepalive_time_ms", half_ms),
        ("grpc.keepalive_timeout_ms", half_ms),
        ("grpc.http2.ping_timeout_ms", half_ms),
    ]


def _credentials(key: ClusterKey) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(key.certificate, key.private_key, key.certificate)


def _unix_only(address: str) -> str:
    if not address.startswith("unix:"):
        raise ValueError(f"{address} needs the cluster key")
    return address


def _tcp_only(address: str) -> str:
    """Name the transport, since anyone can register a host called `unix` in Consul."""
    return f"dns:///{address}"


def pack(message: object) -> Envelope:
    return Envelope(json=wire.encode(message))


def unpack(envelope: Envelope, expected: type[T]) -> T:
    return wire.decode(envelope.json, expected)


async def replies(call: grpc.aio.UnaryStreamCall[Any, T], *, silence_s: float) -> AsyncIterator[T]:
    """Yield the call's replies. Raise TimeoutError if one takes longer than `silence_s`."""
    while True:
        reading = asyncio.ensure_future(call.read())
        try:
            for wait_s in short_waits(silence_s, LIMITS.heartbeat_s):
                if (await asyncio.wait([reading], timeout=wait_s))[0]:
                    break
            else:
                raise TimeoutError
        finally:
            reading.cancel()
        reply = reading.result()
        if reply is grpc.aio.EOF:
            return
        yield reply  # type: ignore[misc]


def reason(error: BaseException) -> str:
    """Say in plain words why a call failed."""
    if isinstance(error, grpc.aio.AioRpcError):
        return _PLAIN_REASONS.get(error.code()) or str(error.details())
    return "it stopped answering" if isinstance(error, TimeoutError) else str(error)
