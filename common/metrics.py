"""Serves Prometheus metrics over HTTP."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from cartwheel.common.net.addresses import Address
from cartwheel.model.errors import InvalidRequest


class Metric(NamedTuple):
    """One metric. With a `label`, its `value` maps each of that label's values to a number."""

    name: str
    kind: Literal["gauge", "counter"]
    help: str
    value: float | Mapping[str, float]
    label: str | None = None


@contextmanager
def serving_metrics(
    address: Address | None, role: str, read: Callable[[], Iterable[Metric]]
) -> Iterator[None]:
    """Serve what `read` returns, if there is an address. It is called from another thread."""
    if address is None:
        yield
        return
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    class Collector:
        def collect(self) -> Iterator[Any]:
            for name, kind, help, value, label in read():
                family = (GaugeMetricFamily if kind == "gauge" else CounterMetricFamily)(
                    f"cartwheel_{role}_{name}", help, labels=[label] if label else []
                )
                for key, number in value.items() if isinstance(value, Mapping) else [("", value)]:
                    family.add_metric([key] if label else [], float(number))
                yield family

    registry = CollectorRegistry()
    registry.register(Collector())
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise InvalidRequest(f"cannot serve metrics on {address} ({error.strerror})") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
